#!/bin/bash
# Starts 64 jobs at once, half of them behind PREFIX, and prints their GPUs: race-of-jobs.sh [PREFIX...]
chmod 1777 .
rm -f picks
touch picks
# Each job lasts until the pipe is closed.
# shellcheck disable=SC2016 # The job's shell expands it.
job='echo $GPURUN_GPU; exec cat <&3'
(until [ "$(wc -l <picks)" = 64 ] || [ $SECONDS -gt 100 ]; do sleep 0.05; done) | (
    exec 3<&0
    for _ in {1..32}; do
        gpurun sh -c "$job" >>picks &
        "$@" gpurun sh -c "$job" >>picks &
    done
    wait
)
cat picks
