#!/bin/bash
# Tests each GPU of this node. With --drain, a node that fails is taken out of service.
#
#   srun --nodes=8 --gres=gpu:4 health-check.sh       as a job
#   HealthCheckProgram and HealthCheckNodeState=IDLE   in slurm.conf, through a script that adds --drain
set -uo pipefail

# A mismatch that gpurun could repair still breaks every other program, so it counts as a failure.
if report=$(gpurun check --shim off --driver-timeout 25s 2>&1); then
    echo "$report"
    exit 0
fi
echo "$report" >&2
if [[ ${1:-} == --drain ]]; then
    reason=$(grep '^gpurun: ' <<<"$report" | tail -n 1)
    scontrol update "NodeName=${SLURMD_NODENAME:-$(hostname -s)}" State=DRAIN "Reason=${reason:0:200}"
fi
exit 1
