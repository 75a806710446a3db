#!/bin/bash
# Prints a made-up cost that depends only on $BATCH, on having a GPU, and on how often it has run so.
runs=runs-$BATCH-$GPURUN_DEVICE
echo >>"$runs"
case $BATCH/$GPURUN_DEVICE in
    */-1) cost=900 ;;
    16/*) cost=130 ;;
    32/*) cost=100 ;;
    64/*) cost=101 ;;
    *) exit 3 ;;
esac
echo "cost $((cost + $(wc -l <"$runs")))"
