#!/bin/bash
# Runs a command under gpurun three times, and then under two nested gpuruns: repeat-and-nest-gpurun.sh COMMAND...
for _ in 1 2 3; do gpurun -q "$@"; done
gpurun -q gpurun "$@"
