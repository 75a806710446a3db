#!/bin/bash
# Prints its host and GPU, and waits until COUNT ranks of its Slurm job have started: rank-that-waits-for-all.sh COUNT
echo "0 $(hostname)/$GPURUN_GPU"
mktemp "$SLURM_JOB_ID.XXXX" >/dev/null
# shellcheck disable=SC2012 # mktemp's names have no odd characters.
until [ "$(ls "$SLURM_JOB_ID".* | wc -l)" = "$1" ]; do sleep 0.1; done
