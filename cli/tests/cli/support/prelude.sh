# shellcheck shell=sh
# Read before every command of a test.

# As Codex runs a command: in its own PID namespace, with the repository's .codex read-only.
sandboxed() {
    sandboxed_in "$REPO" "$@"
}

# The same for a Codex that was started in the folder $1, and can write nothing above it.
sandboxed_in() {
    mkdir -p "$1/.codex"
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --mount --pid --fork --mount-proc sh -ec '
        mount --bind "$1" "$1"
        mount --bind -o ro "$1/.codex" "$1/.codex"
        if [ "$1" != "$REPO" ]; then
            mount --rbind "$REPO" "$REPO"
            mount -o remount,bind,ro "$REPO"
        fi
        cd "$PWD"
        shift
        exec "$@"' sh "$@"
}

# From a person's shell, which belongs to no thread.
person() {
    env -u CODEX_THREAD_ID "$@"
}

# On a terminal, where standard input is what gets typed.
terminal() {
    script --quiet --return --echo never --command "$*" /dev/null
}

# With 1 GiB of address space and 20 s of CPU for each process.
capped() {
    prlimit --as=1073741824 --cpu=20 "$@"
}

# A git repository with one commit, in the folder $1.
new_repo() {
    git init -q "$1"
    git -C "$1" -c user.name=Example -c user.email=user@example.com commit -q --allow-empty -m Begin
}

# Puts a copy of the programs into the folder $1 as a package manager does: new files, old names.
install_into() {
    mkdir -p "$1"
    install -t "$1" "$TOP"/bin/codex-wake "$TOP"/bin/codex-waked "$TOP"/bin/codex-wake-hook \
        "$TOP"/bin/codex-wake-connector "$TOP"/bin/codex-wake-worker
}

BUS=$HOME/.local/state/codex-wake/a2a/local

# What Codex records of a thread $1 that works in the folder $2.
new_thread() {
    mkdir -p "$HOME/.codex/sessions/2030/01/01"
    printf '%s\n' '{"type":"session_meta","payload":{"model_provider":"openai"}}' \
        '{"type":"turn_context","payload":{"cwd":"'"$2"'"}}' >"$HOME/.codex/sessions/2030/01/01/rollout-0-$1.jsonl"
}

# The bus's operator. $UNDER is a program to run the command under.
a2a() {
    # shellcheck disable=SC2086 # $UNDER has several words.
    person ${UNDER-} codex-wake a2a --operator-capability "${KEY-$BUS/operator.json}" "$@"
}

# Enrolls a new thread $1 in the folder $2, and keeps a copy of its capability as $TOP/$1.json.
enroll() {
    new_thread "$1" "$2"
    cp "$(a2a enroll "$2" --thread "thread:$1" | jq -r .actor_capability_file)" "$TOP/$1.json"
}

# A `messages` command of the thread $1.
as() {
    who=$1
    shift
    # shellcheck disable=SC2086 # $UNDER has several words.
    CODEX_THREAD_ID=$who ${UNDER-} codex-wake messages --capability "$TOP/$who.json" "$@"
}

# From the thread `asker` to `helper`, with the key $1.
ask() {
    key=$1
    shift
    echo "Confidential: $key" | as asker send --to thread:helper --body-file - --idempotency-key "$key" "$@"
}

# The reply of `helper` to the message $1.
answer() {
    echo "Confidential answer" | as helper reply --body-file - --idempotency-key "to $1" "$@"
}
