#!/bin/bash
# Rank LAST runs a command soon after the file goLAST appears, and the others fail at once: rank-that-stays-last.sh LAST COMMAND...
[ "$GPURUN_RANK" = "$1" ] || exit 3
until [ -e "go$1" ]; do sleep 0.05; done
sleep 1
exec "${@:2}"
