#!/bin/bash
# with-gpurun.sh COMMAND...: runs a command inside the NUMA guest, with gpurun set up for it.
set -eu
cp bin/gpurun "$TMPDIR/"
export PATH=$TMPDIR:$PATH GPURUN_STATE_DIR=$TMPDIR/state GPURUN_CONFIG=$TMPDIR/slow.toml
# Forty emulated CPUs share a few real ones.
echo 'meet-timeout = 200' >"$GPURUN_CONFIG"
exec "$@"
