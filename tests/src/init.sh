# shellcheck shell=bash
# Process 1 of a lab. Arguments: the lab's folder, folders that must stay in reach, --, a command.
set -euo pipefail
lab=$1
shift

PATH=$PATH:/usr/sbin:/sbin ip link set lo up

# Codex and codex-wake keep per-user folders in /tmp, so each lab has its own.
# A checkout under /tmp is carried over.
mkdir -m 1777 "$lab/tmp"
while [[ $1 != -- ]]; do
    if [[ $1 == /tmp/* ]]; then
        mkdir -p "$lab$1"
        mount --rbind "$1" "$lab$1"
    fi
    shift
done
shift
mount --rbind "$lab/tmp" /tmp

# Not `exec`: the shell stays to reap orphans, such as Codex's daemon.
"$@" || exit
