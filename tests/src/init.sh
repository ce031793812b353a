# shellcheck shell=bash
# Process 1 of a lab: init.sh LAB PRODUCT TOOLS BUILD SCREENS COMMAND...
set -euo pipefail
lab=$1

PATH=$PATH:/usr/sbin:/sbin ip link set lo up

# These are at the same place in every lab, wherever the checkout is: the /tmp below may hide it.
mkdir "$lab"/{bin,tools,build,screens}
mount --rbind "$2" "$lab/bin"
mount --rbind "$3" "$lab/tools"
mount --rbind "$4" "$lab/build"
mount --rbind "$5" "$lab/screens"
shift 5

# Codex, codex-wake and tmux keep per-user folders in /tmp.
mkdir -m 1777 "$lab/tmp"
mount --bind "$lab/tmp" /tmp

# Not `exec`: the shell stays to reap orphans, such as Codex's daemon.
"$@" || exit
