#!/bin/bash
# Works for a minute, and takes 4 seconds to save after a SIGTERM.
trap 'sleep 4; touch "saved$GPURUN_RANK"; exit' TERM
touch "ready$GPURUN_RANK"
for _ in {1..600}; do
    sleep 0.1 &
    wait
done
