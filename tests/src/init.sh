# shellcheck shell=bash
# Process 1 of a lab: init.sh LAB PRODUCT TOOLS BUILD COMMAND...
set -euo pipefail
lab=$1

PATH=$PATH:/usr/sbin:/sbin ip link set lo up

# Programs are at the same place in every lab, wherever the checkout is.
mkdir "$lab"/{bin,tools,build}
mount --rbind "$2" "$lab/bin"
mount --rbind "$3" "$lab/tools"
mount --rbind "$4" "$lab/build"
shift 4

# Codex, codex-wake and tmux keep per-user folders in /tmp.
mkdir -m 1777 "$lab/tmp"
mount --bind "$lab/tmp" /tmp

# Not `exec`: the shell stays to reap orphans, such as Codex's daemon.
"$@" || exit
