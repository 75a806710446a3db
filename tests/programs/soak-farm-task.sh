#!/bin/bash
# A farm's task that adds a line to the file "faults" if its GPU is not the planned one, or already
# has LIMIT tasks: soak-farm-task.sh LIMIT FATE
# With the fate "fails" or "killed", that is the end of its first attempt. With "leaves", it leaves a
# process behind.
read -r _ found visible _ < <(../device)
# A task that is being ended may get no answer.
[[ -n $found ]] || exit 8
[[ GPU-$found/$visible == "$GPURUN_GPU_UUID/1" ]] || echo "task $GPURUN_TASK has $found" >>faults

# The kernel gives a lock back however the task ends.
for ((place = 0; place < $1; place++)); do
    exec 9>"lock.$found.$place"
    flock --nonblock 9 && break
done
((place < $1)) || echo "task $GPURUN_TASK is one too many on $found" >>faults
sleep 0.02 9>&-

if [[ $GPURUN_RANK == 0 && $2 != works && ! -e tried.$GPURUN_TASK ]]; then
    : >"tried.$GPURUN_TASK"
    case $2 in
        fails) exit 3 ;;
        killed) kill -KILL $$ ;;
        leaves) sleep 600 9>&- & ;;
    esac
fi
echo "$GPURUN_TASK" >>finished
