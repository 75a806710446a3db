#!/bin/bash
# Runs a command on a machine that seems to have NVIDIA's kernel module loaded, and no card. Needs root.
#
#   with-nvidia-module.sh VERSION PRELOAD COMMAND...
#
# PRELOAD is tests/standins/kernel_module.c, built as a shared library. The command gets a private
# mount namespace with its own /dev, /sys/module and /proc/driver, and an empty package cache.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    (($# >= 3)) || { echo "usage: with-nvidia-module.sh VERSION PRELOAD COMMAND..." >&2; exit 125; }
    exec unshare -m "$0" --inside "$@"
fi
version=$2 preload=$3
shift 3

for folder in /dev /sys/module /proc/driver /var/cache/apt; do mount -t tmpfs -o mode=755 none $folder; done
mkdir -m 1777 /dev/shm
ln -s /proc/self/fd /dev/fd
for device in 'null 1 3' 'zero 1 5' 'full 1 7' 'urandom 1 9' 'nvidiactl 195 255' 'nvidia-uvm 511 0' 'nvidia-uvm-tools 511 1'; do
    read -r name major minor <<<"$device"
    mknod -m 666 "/dev/$name" c "$major" "$minor"
done

mkdir -p /sys/module/nvidia /sys/module/nvidia_uvm /proc/driver/nvidia
echo live | tee /sys/module/nvidia/initstate >/sys/module/nvidia_uvm/initstate
echo "$version" >/sys/module/nvidia/version
echo "NVRM version: NVIDIA UNIX $(uname -m) Kernel Module  $version" >/proc/driver/nvidia/version
echo 'ModifyDeviceFiles: 0' >/proc/driver/nvidia/params

LD_PRELOAD=$preload exec "$@"
