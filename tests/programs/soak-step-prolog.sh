#!/bin/sh
# Slurm's task prolog, whose parent goes on to become the rank.
# The rank in LATE comes late, and the one in VICTIM is killed after AFTER seconds.
[ "$SLURM_PROCID" != "$LATE" ] || sleep 1.5
if [ "$SLURM_PROCID" = "$VICTIM" ]; then
    # Slurm ends the prolog's process group, so the killer must have left that before we go on.
    # shellcheck disable=SC2016 # The inner shell expands these.
    setsid sh -c '(sleep "$AFTER"; kill -KILL "$0") &' "$PPID" >/dev/null 2>&1
fi
