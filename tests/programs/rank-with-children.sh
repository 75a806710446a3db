#!/bin/bash
# One of two ranks with children that are hard to end. Rank 0 fails once both are ready.
sleep 600 &
(trap '' TERM; sleep 600) &
setsid sleep 600 &
touch "ready$GPURUN_RANK"
until [ -e ready0 ] && [ -e ready1 ]; do sleep 0.05; done
[ "$GPURUN_RANK" = 0 ] && exit 7
sleep 600
true
