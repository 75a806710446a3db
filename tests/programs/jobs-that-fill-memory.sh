#!/bin/bash
# Fills the GPUs with three jobs, so that a fourth is refused and a fifth waits until one of them is killed.
# shellcheck source=tests/programs/background-jobs.sh
. ./background-jobs.sh
for job in a b c; do hold $job --gpu-mem 10G; done
cut -c1 a b c

gpurun --gpu-mem 10G echo 2>refusal
echo status $?

start d --gpu-mem 10G --wait-for-gpu 2>waiting
await waiting
gpurun status --json >status.json
[ -e d ] && exit 1
kill -KILL "$(cut -d' ' -f3 b)"
await d
cut -c1 d
