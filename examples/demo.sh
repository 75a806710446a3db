#!/bin/bash
# demo.sh GPURUN SOLVER: runs the solver on 40 ranks and shows their placement.
set -euo pipefail

gpurun=$1 solver=("$2") options=()
if "$gpurun" plan -q -n 1 >/dev/null 2>&1; then
    echo "Running 40 ranks on this machine's GPUs."
else
    echo "This machine has no usable GPU, so this is a REHEARSAL on the reference node:"
    echo "the placement is made for that node, and the solver computes on the CPU."
    options=(--topology "$(dirname "$0")/reference-node.toml")
    solver=(env -u GPURUN_DEVICE "$2")
fi
exec "$gpurun" -v -n 40 "${options[@]}" "${solver[@]}"
