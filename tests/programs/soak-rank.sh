#!/bin/bash
# Prints a rank's number, the GPU that CUDA gave it, and the planned one: soak-rank.sh WRAPPER...
# The rank in LATE comes late, and the one in VICTIM is killed after AFTER seconds.
rank=${GPURUN_LAUNCH_RANK:-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$PALS_LOCAL_RANKID}}}
[ "$rank" = 0 ] || sleep 0.03
[ "$rank" != "$LATE" ] || sleep 1.5
if [ "$rank" = "$VICTIM" ]; then
    (sleep "$AFTER"; kill -KILL $$) >/dev/null 2>&1 &
fi
# shellcheck disable=SC2016 # The program's shell expands these.
exec "$@" sh -c 'echo $(./device) $GPURUN_GPU_UUID; [ $GPURUN_RANK != "$VICTIM" ] || sleep 2'
