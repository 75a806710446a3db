#!/bin/bash
# Runs COUNT copies of a shell command at once, each with its number in $r: side-by-side.sh COUNT COMMAND
for ((r = 0; r < $1; r++)); do
    eval "$2 &"
    pids+=($!)
done
for pid in "${pids[@]}"; do
    wait "$pid"
    printf '%s ' $?
done >statuses
