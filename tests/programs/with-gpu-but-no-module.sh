#!/bin/bash
# Runs a command where sysfs shows an NVIDIA GPU and no kernel module: unshare -m with-gpu-but-no-module.sh COMMAND...
set -e
mount -t tmpfs none /sys/module
mount -t tmpfs none /sys/bus/pci/devices
gpu=/sys/bus/pci/devices/0000:3b:00.0
mkdir $gpu
echo 0x10de >$gpu/vendor
echo 0x030200 >$gpu/class
exec "$@"
