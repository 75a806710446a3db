#!/bin/sh
# queue-soak-job.sh NUMBER SECONDS: logs the time in which it has its GPUs, and what CUDA says of them.
echo "$1 $GPURUN_GPU $(./device)" >>devices
echo "start $1 $GPURUN_GPU" >>events
sleep "$2"
echo "end $1" >>events
