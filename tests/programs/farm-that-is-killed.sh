#!/bin/bash
# A batch script for four GPUs. Its farm is killed while the tasks c, d and h run, and before it has
# seen that f has succeeded. The file "first" gets the places of the first four tasks.
# wait_for_lines COUNT PATTERN FILE
wait_for_lines() { until (($(grep -c "$2" "$3") >= $1)); do sleep 0.05; done; }
record=gpurun-farm/record.jsonl

touch started hold.{a,b,c,d,f,h}
gpurun farm --resume tasks &
farm=$!

wait_for_lines 4 . started
cp started first
rm hold.a hold.b
wait_for_lines 8 . started

kill -STOP "$farm"
rm hold.f
wait_for_lines 5 '"succeeded"' "$record"
kill -KILL "$farm"
wait_for_lines 3 '"interrupted"' "$record"
