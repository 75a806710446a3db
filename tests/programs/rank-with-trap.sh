#!/bin/bash
# A rank that works for a minute, and runs ACTION when a signal comes: rank-with-trap.sh SIGNAL ACTION
# shellcheck disable=SC2064 # The argument is the action's text.
trap "$2" "$1"
touch "ready$GPURUN_RANK"
for _ in {1..600}; do sleep 0.1; done
