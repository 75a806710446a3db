#!/bin/bash
# A farm's task that notes its start, waits while the file hold.NAME exists, and notes its success:
# farm-task.sh NAME
read -r host </proc/sys/kernel/hostname
echo "$1 $host/$GPURUN_GPU" >>started
while [[ -e hold.$1 ]]; do sleep 0.05; done
echo "$1" >>succeeded
