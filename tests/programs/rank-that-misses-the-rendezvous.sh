#!/bin/bash
# One of three MPICH ranks. Rank 2 calls gpurun only after the others are placed, and they wait for its program.
if [ "$PMI_RANK" = 2 ]; then
    until [ -e placed ]; do sleep 0.05; done
    exec gpurun -c 1 --meet-timeout 1h touch "done"
fi
exec gpurun --meet-timeout 1 sh -c 'touch placed; until [ -e done ]; do sleep 0.05; done'
