#!/bin/bash
# Submits a batch job, and passes on its output and its status: submit-and-wait.sh SBATCH_ARGUMENT...
job=$(sbatch --parsable -o job.out -e job.err "$@") || exit
# sbatch --wait polls too slowly.
while [ -n "$(squeue -h -j "$job")" ]; do sleep 0.1; done
cat job.out
cat job.err >&2
exit "$(scontrol show job "$job" | grep -m1 ExitCode= | sed -n 's/.* ExitCode=\([0-9]*\).*/\1/p')"
