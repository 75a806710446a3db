#!/bin/bash
# Runs a command under gpurun, after MPICH's rank 0 has run another one alone: rank-with-extra-command.sh COMMAND...
if [ "$PMI_RANK" = 0 ]; then
    gpurun -q --meet-timeout 0.2 true
    (sleep 1; touch next) &
else
    until [ -e next ]; do sleep 0.05; done
fi
gpurun "$@"
