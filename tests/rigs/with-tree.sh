#!/bin/bash
# Runs a command on a machine that seems to have the devices of a folder. Needs root.
#
#   with-tree.sh TREE COMMAND...
#
# The command gets a private mount namespace in which /sys is TREE/sys and /dev is TREE/dev. The
# CPUs, the cgroups and the ordinary device files stay the machine's own.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    (($# >= 2)) || { echo "usage: with-tree.sh TREE COMMAND..." >&2; exit 125; }
    exec unshare -m "$0" --inside "$@"
fi
tree=$(realpath "$2")
shift 2

for folder in /sys/devices/system /sys/fs /dev/pts; do
    mkdir -p "$tree$folder"
    mount --rbind $folder "$tree$folder"
done
mkdir -p "$tree/dev/shm"
mount -t tmpfs none "$tree/dev/shm"
for file in /dev/{null,zero,full,random,urandom}; do
    [[ -e $tree$file ]] || : >"$tree$file"
    mount --bind "$file" "$tree$file"
done
[[ -L $tree/dev/fd ]] || ln -sfn /proc/self/fd "$tree/dev/fd"
mount --rbind "$tree/sys" /sys
mount --rbind "$tree/dev" /dev
exec "$@"
