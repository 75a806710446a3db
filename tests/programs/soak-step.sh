#!/bin/bash
# One `gpurun -n` in a Slurm job: soak-step.sh ENDING OPTION...
# Its output and status go to the files out, err and status with that ending. Each rank prints its
# number, the GPU that CUDA gave it, and the planned one. The rank in FAILS then fails, and with
# STAY the others go on. gpurun gets SIGNAL after AFTER seconds.
ending=$1
shift
exec >"out$ending" 2>"err$ending"
# shellcheck disable=SC2016 # The program's shell expands these.
rank='echo $(./device) $GPURUN_GPU_UUID; [ $GPURUN_RANK != "$FAILS" ] || exit 3
    [ -z "$STAY" ] || { sleep 60; echo soak: a rank was not ended >&2; }'
gpurun --mpi none --meet-timeout 1 --launcher-arg="--task-prolog=$PWD/prolog" "$@" sh -c "$rank" &
if [[ -n $SIGNAL ]]; then
    sleep "$AFTER"
    kill "-$SIGNAL" $!
fi
wait $!
echo $? >"status$ending"

# The end of the job would hide a step that is left.
for ((tries = 0; tries < 300; tries++)); do
    [[ -n $(squeue --noheader --steps --jobs="$SLURM_JOB_ID") ]] || exit 0
    sleep 0.1
done
echo "soak: its step is left" >&2
