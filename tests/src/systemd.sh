# shellcheck shell=bash
# Runs a command as an ordinary user, beside that user's service manager, session bus and journal:
#   systemd.sh LAB allowed|denied COMMAND...
# The second word says whether the manager may make user namespaces. Root runs this in a lab that
# also has a cgroup namespace, and whose end is the end of all that it starts.
set -euo pipefail
lab=$1 user_namespaces=$2 uid=4242
shift 2

# Of the machine's cgroups, only the one that was made for this lab can be seen.
mount -t tmpfs -o mode=755 lab /run
mount -t tmpfs lab /sys/fs/cgroup
mount -t cgroup2 lab /sys/fs/cgroup
chmod 755 /sys/fs/cgroup
manager=/sys/fs/cgroup/user.slice/user-$uid.slice/user@$uid.service
mkdir -p /sys/fs/cgroup/init.scope "$manager"
echo 1 >/sys/fs/cgroup/init.scope/cgroup.procs
echo $$ >/sys/fs/cgroup/init.scope/cgroup.procs

install -d -m 700 "$lab/home" "/run/user/$uid"
chown -R "$uid:$uid" "$manager" "$lab/home" "/run/user/$uid"
chown "$uid:$uid" "$lab"
echo "lab:x:$uid:$uid::$lab/home:/bin/bash" | cat - /etc/passwd >/run/passwd
echo "lab:x:$uid:" | cat - /etc/group >/run/group
mount --bind /run/passwd /etc/passwd
mount --bind /run/group /etc/group

# What process 1 provides on a real host. A unit's mount namespace is built in unit-root.
mount -t tmpfs -o mode=755 lab /var/log
mkdir -p /run/systemd/{system,unit-root,journal,journald.conf.d} /var/log/journal
if [[ ! -s /etc/machine-id ]]; then
    tr -d - </proc/sys/kernel/random/uuid >/run/machine-id
    mount --bind /run/machine-id /etc/machine-id
fi
printf '%s\n' '[Journal]' Storage=persistent ReadKMsg=no Audit= ForwardToWall=no \
    >/run/systemd/journald.conf.d/lab.conf
touch /run/systemd/journal/flushed
setsid /lib/systemd/systemd-journald </dev/null &>/run/lab.log &

await() {
    until "$@" &>/dev/null; do
        if ((SECONDS > 60)); then
            echo "gave up waiting for: $*" | cat - /run/lab.log >&2
            exit 1
        fi
        sleep 0.05
    done
}
await test -S /run/systemd/journal/stdout

# The kernel refuses a user namespace to a process in a chroot. The sysctl would reach the machine.
jail=()
if [[ $user_namespaces == denied ]]; then
    mkdir /run/root
    mount --rbind / /run/root
    jail=(/usr/sbin/chroot /run/root)
fi
as_user=(setpriv --reuid "$uid" --regid "$uid" --clear-groups env)
session=("HOME=$lab/home" USER=lab LOGNAME=lab SHELL=/bin/bash "XDG_RUNTIME_DIR=/run/user/$uid"
    "DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/$uid/bus")
(
    echo "$BASHPID" >"$manager/cgroup.procs"
    exec setsid "${jail[@]}" "${as_user[@]}" -i "${session[@]}" PATH=/usr/bin:/bin \
        /lib/systemd/systemd --user --log-target=journal
) </dev/null &>>/run/lab.log &
await "${as_user[@]}" "${session[@]}" systemctl --user start dbus.service
await "${as_user[@]}" "${session[@]}" busctl --user status org.freedesktop.systemd1

exec "${as_user[@]}" "${session[@]}" "$@"
