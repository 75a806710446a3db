#!/bin/bash
# A rank that sends a signal to its node's sampler: rank-that-signals-sampler.sh SIGNAL [all]
# With "all" it first runs load until 3 s are recorded, and then signals load and gpurun too.

# The sampler is a child of the same gpurun as this rank.
children=$(cat /proc/$PPID/task/*/children)
targets=()
for pid in $children; do
    if grep -qs internal=sampler "/proc/$pid/cmdline"; then targets+=("$pid"); fi
done

if [ "${2:-}" = all ]; then
    load sleep 60 &
    until grep -qs '"seconds":[3-9]' gpurun-report/nodes/*; do sleep 0.1; done
    targets+=($! "$PPID")
fi
kill -s "$1" "${targets[@]}" && echo ran
