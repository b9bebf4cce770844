#!/bin/sh
# Runs a command as on a machine with no GPU: no NVIDIA device file, and no driver library.
# Start it inside `unshare --mount`.
set -eu
dev=$(mktemp -d)
mount -t tmpfs none "$dev"
for name in null zero full random urandom; do
    touch "$dev/$name"
    mount --bind "/dev/$name" "$dev/$name"
done
mkdir "$dev/shm"
mount -t tmpfs none "$dev/shm"
ln -s /proc/self/fd "$dev/fd"
touch "$dev/empty"
for library in $(ldconfig -p | sed -En 's/.*(libcuda|libnvidia-[a-z-]*)\.so.* => //p' |
    xargs realpath | sort -u); do
    mount --bind "$dev/empty" "$library"
done
# Read-only, because a driver that runs as root makes its device files again.
mount -o remount,ro,bind "$dev"
mount --rbind "$dev" /dev
[ ! -e /dev/nvidiactl ]
[ ! -s "$(ldconfig -p | sed -n 's/.*libcuda\.so\.1 .* => //p' | head -1)" ]
exec "$@"
