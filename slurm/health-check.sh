#!/bin/bash
# Tests each GPU of this node. With --drain, a node that fails is taken out of service.
#
# To test one node in a job:
#
#   sbatch --nodelist=NODE --gres=gpu:4 health-check.sh
#
# To have Slurm test idle nodes, set HealthCheckNodeState=IDLE in slurm.conf, and set
# HealthCheckProgram to a script that calls this one with --drain.
set -uo pipefail

# gpurun could repair a driver/library mismatch for itself, but it would still break every other
# program. --shim off makes it count as a failure.
if report=$(gpurun check --gpus-per-rank auto --shim off --driver-timeout 25s 2>&1); then
    echo "$report"
    exit 0
fi
echo "$report" >&2
if [[ ${1:-} == --drain ]]; then
    reason=$(grep '^gpurun: ' <<<"$report" | tail -n 1)
    scontrol update "NodeName=${SLURMD_NODENAME:-$(hostname -s)}" State=DRAIN "Reason=${reason:0:200}"
fi
exit 1
