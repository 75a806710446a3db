#!/bin/bash
# The batch script of a job with two components, which tries each way to launch: heterogeneous-job.sh COMMAND...
{
    gpurun -n auto true 2>&1
    echo $?
    gpurun --ranks-per-gpu 1 true 2>&1
    echo $?
} >refusals
gpurun -n 2 true
srun --het-group=0-1 gpurun "$@"
