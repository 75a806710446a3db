#!/bin/bash
# Runs a command and waits for the file "end". Rank 1 then crashes if "crash" exists: rank-that-ends-on-request.sh COMMAND...
trap 'exit 130' INT
"$@" >/dev/null
echo $$ >"pid$GPURUN_RANK"
until [ -e end ] || [ $SECONDS -gt 60 ]; do sleep 0.05; done
[ -e crash ] && [ "$GPURUN_RANK" = 1 ] && kill -SEGV $$
exit 0
