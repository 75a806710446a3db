#!/bin/bash
# Runs the farm of the file "tasks" in a folder: soak-farm.sh FOLDER OPTIONS [SIGNAL:STARTS]...
# Each time it gets the signal once its record has so many starts, and is resumed.
cd "$1" || exit
read -ra farm <<<"gpurun farm --json --resume --retries 2 --output out $2 tasks"
starts() { grep -sc '"started"' out/record.jsonl; }
for interruption in "${@:3}"; do
    "${farm[@]}" >/dev/null 2>>log &
    while kill -0 $! 2>/dev/null && (($(starts) + 0 < ${interruption#*:})); do sleep 0.02; done
    kill "-${interruption%:*}" $! 2>/dev/null
    wait $! 2>/dev/null
done
exec "${farm[@]}"
