#!/bin/sh
# named-job.sh NAME [SECONDS]: records its GPUs and that it has started, and sleeps.
echo "$GPURUN_GPU" >>"$1.gpus"
echo "$1" >>order
exec sleep "${2:-300}"
