# shellcheck shell=bash
# Prerequisites of the scripts in tests/, which source this from the top of the checkout.

readonly codex_version=0.177.4
readonly pueue_version=4.0.3
readonly cargo_deny_version=0.19.0
readonly gh_version=2.102.0
readonly github_description_version=24.0.0
readonly openclaw_version=2026.9.6
readonly node_version=24.16
readonly js_tools=(typescript@7.1.2 oxlint@1.100.0 @types/node@24.19.3)
readonly tools=$PWD/target/tools

die() {
    echo "$0: $*" >&2
    exit 1
}

# need PROGRAM:PACKAGE...
# A path stands for a file. Root gets the Debian package of each that is missing; anyone else gets the command to run.
need() {
    local pair packages=()
    for pair; do
        [[ $pair == /* && -e ${pair%:*} ]] && continue
        PATH=$PATH:/usr/sbin:/sbin command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
    done
    ((${#packages[@]})) || return 0
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        die "system packages are missing. On Debian, run: sudo apt-get install ${packages[*]}"
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
}

# npm_install FOLDER PACKAGE...
npm_install() {
    npm install --prefix "$tools/$1" --no-audit --no-fund --ignore-scripts --loglevel error "${@:2}"
}

# What every lab needs: a Rust toolchain, namespaces, tmux and the pinned Codex.
need_lab() {
    command -v cargo >/dev/null ||
        die "cargo is missing. Install rustup, then run: rustup default stable"
    need cc:build-essential git:git ip:iproute2 mount:mount node:nodejs npm:npm ps:procps \
        setpriv:util-linux tmux:tmux unshare:util-linux
    if [[ $("$tools/codex/node_modules/.bin/codex" --version 2>/dev/null) != *" $codex_version" ]]; then
        npm_install codex "@openai/codex@$codex_version"
    fi
}

# What the tests of sources need besides. The mock of GitHub is built from its description (MIT).
need_source_lab() {
    need_tool gh $gh_version
    need openssl:openssl /etc/ssl/certs/ca-certificates.crt:ca-certificates
    [[ -s $tools/github/api.github.com.json ]] && return
    local package
    mkdir -p "$tools/github"
    package=$tools/github/$(npm pack --loglevel error --pack-destination "$tools/github" \
        "@octokit/openapi@$github_description_version")
    tar --extract --file "$package" --directory "$tools/github" --strip-components 2 \
        package/generated/api.github.com.json
    rm "$package"
}

# The real gateway, on a Node of its own, and what checks the plugin's source.
need_openclaw() {
    [[ -x $tools/node/bin/node ]] || fetch_tool node "nodejs=$node_version"
    local PATH=$tools/node/bin:$PATH
    grep -qs "\"version\": \"$openclaw_version\"" "$tools/openclaw/node_modules/openclaw/package.json" ||
        npm_install openclaw "openclaw@$openclaw_version"
    [[ -x $tools/js/node_modules/.bin/oxlint ]] || npm_install js "${js_tools[@]}"
}

# fetch_tool FOLDER PACKAGE=VERSION
fetch_tool() {
    command -v micromamba >/dev/null || die "$2 is missing. Install micromamba, which then fetches it."
    micromamba create --yes --quiet --root-prefix "$tools/mamba" --prefix "$tools/$1" \
        --override-channels --channel conda-forge "$2"
}

# need_tool NAME VERSION
# For a program that Debian lacks, or has too old. It is put on the PATH.
need_tool() {
    PATH=$PATH:$tools/$1/bin
    command -v "$1" >/dev/null || fetch_tool "$1" "$1=$2"
}

need_pueue() {
    need_tool pueue $pueue_version
}

need_cargo_deny() {
    need_tool cargo-deny $cargo_deny_version
}
