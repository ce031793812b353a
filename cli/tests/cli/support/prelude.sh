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
