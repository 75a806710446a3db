#!/bin/bash
# On two GPUs: one job runs and a second waits when a farm starts. A third joins while the farm's
# tasks a and b run. The second and the third want both GPUs.
set -e
both=(gpurun --wait-for-gpu --exclusive-gpu -g 2 ./task)
touch hold.holder hold.a hold.b

gpurun ./task holder &
wait-until test -e started
"${both[@]}" earlier 2>earlier.log &
wait-until grep -qs "in line" earlier.log
gpurun farm tasks &
farm=$!
for task in 1 2; do wait-until grep -qs "in line" "gpurun-farm/logs/$task.log"; done

rm hold.holder
for name in a b; do wait-until grep -q "^$name " started; done
"${both[@]}" later 2>later.log &
wait-until grep -qs "in line" later.log
rm hold.a
wait-until grep -qs "in line" gpurun-farm/logs/3.log
rm hold.b
wait "$farm"
