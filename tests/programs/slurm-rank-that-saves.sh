#!/bin/bash
# A Slurm rank that saves after SIGTERM or SIGUSR1. All but rank 0 take 4 seconds, and fail if that is cut short.
trap '[ $GPURUN_RANK = 0 ] || sleep 4 || exit 9; echo saved; exit 1' TERM USR1
touch "ready.$SLURM_JOB_ID.$GPURUN_RANK"
sleep 100 &
wait
