#!/bin/bash
# A farm's task that answers SIGTERM by saving its state and exiting with 0, and ends at once if it
# finds that state. It has a child in a session of its own.
[[ -e saved.$GPURUN_TASK ]] && exit
trap 'sleep 0.3; touch "saved.$GPURUN_TASK"; exit 0' TERM
setsid sleep 1000 &
touch "ready.$GPURUN_TASK"
wait
