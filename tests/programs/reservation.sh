#!/bin/bash
# A shell with GPUs of its own. Once the file "go" exists, it starts jobs on them.
job shell 0
until [ -e go ]; do sleep 0.05; done
gpurun --exclusive-gpu job child 2>child.said &
until grep -qx child order; do sleep 0.05; done
(gpurun --exclusive-gpu --wait-for-gpu job detached 2>detached.said &)
until grep -qx detached order; do sleep 0.05; done
gpurun --exclusive-gpu --wait-for-gpu job third 0 2>third.said &
until [ -e make-room ]; do sleep 0.05; done
kill %1
wait
