#!/bin/bash
# read-gres-conf.sh NODE_FILE: has slurmd read gpurun's gres.conf for a saved node, on a node of the Slurm rig.
set -euo pipefail

folder=$(mktemp -d -p "$PWD")
# The rig's node has other cores, and another name.
gpurun topo -q --gres-conf --topology "$1" | sed -E 's/NodeName=[^ ]* | Cores=[^ ]*//g' >"$folder/gres.conf"
count=$(wc -l <"$folder/gres.conf")
model=$(sed -E '1!d; s/.*Type=([^ ]*).*/\1/' "$folder/gres.conf")
sed -E "s/Gres=gpu:[0-9]+/Gres=gpu:$model:$count/" "$SLURM_CONF" >"$folder/slurm.conf"
cp "$(dirname "$SLURM_CONF")"/cgroup.conf "$folder" || true
mkdir -p /dev/dri
for ((minor = 128; minor < 128 + count; minor++)); do
    [[ -e /dev/dri/renderD$minor ]] || mknod "/dev/dri/renderD$minor" c 226 "$minor"
done
SLURM_CONF=$folder/slurm.conf slurmd -G 2>&1
