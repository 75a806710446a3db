#!/bin/bash
# Starts ranks with the variables of PALS, and ends none when another fails: pals-launcher.sh RANKS COMMAND...
for ((rank = 0; rank < $1; rank++)); do
    PALS_APID=$$ PALS_LOCAL_RANKID=$rank PALS_LOCAL_SIZE=$1 "${@:2}" &
    pids+=($!)
done
status=0
for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
exit $status
