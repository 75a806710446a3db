#!/bin/bash
# A farm's task that fails if its GPU has more than LIMIT tasks, and ends only once TOGETHER tasks
# have started: farm-task-alone.sh LIMIT TOGETHER
read -r host </proc/sys/kernel/hostname
place=on.$host.$GPURUN_GPU
touch "$place.$GPURUN_TASK" "begun.$GPURUN_TASK"
here=("$place".*)
((${#here[@]} <= $1)) || exit 9
for ((tries = 0; ; tries++)); do
    begun=(begun.*)
    ((${#begun[@]} < $2)) || break
    ((tries < 1200)) || exit 8
    sleep 0.05
done
echo "$host/$GPURUN_GPU"
rm -f "$place.$GPURUN_TASK"
