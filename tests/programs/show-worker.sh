#!/bin/sh
# Prints a worker's local rank, mask and threads, and the devices that it is told to use, if any.
echo "$LOCAL_RANK $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS ${GPURUN_DEVICE:--}${JAX_LOCAL_DEVICE_IDS:--}"
