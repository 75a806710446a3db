#!/bin/bash
# Prints a Slurm rank's host and GPUs. In every second job, rank 0 then fails.
# A stand-in GPU's UUID ends in its number.
gpus=$(grep -o '[0-9]\(,\|$\)' <<<"$CUDA_VISIBLE_DEVICES" | tr -d '\n')
echo "$(hostname) $gpus"
exit $((SLURM_JOB_ID % 2 * (SLURM_PROCID == 0) * 3))
