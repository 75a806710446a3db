#!/bin/bash
# Makes the file OWN, waits for the file OTHER, and prints OWN and its GPU: rank-beside-other-launch.sh OWN OTHER
touch "$1"
until [ -e "$2" ]; do sleep 0.1; done
echo "$1 $GPURUN_GPU"
