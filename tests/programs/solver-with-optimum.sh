#!/bin/bash
# Prints a made-up rate that is highest with 2 ranks, MPS and the largest batch: solver-with-optimum.sh BATCH
[ "$1" = "$BATCH" ] || exit 1
[ "$GPURUN_RANK" = 0 ] || exit 0
n=$GPURUN_LOCAL_SIZE
mps_gain=${CUDA_MPS_PIPE_DIRECTORY:+20}
# Only the last figure counts.
echo "rate: 1"
echo "rate: $((100 - 9 * (n - 2) * (n - 2) + BATCH / 8 + ${mps_gain:-0})) steps/s $SITE" >&2
