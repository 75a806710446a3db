#!/bin/bash
# Keeps an MPS daemon of user 1 running in ./theirs until the shell ends: . other-users-mps.sh
control() {
    setpriv --reuid=1 --regid=1 --clear-groups nvidia-cuda-mps-control "$@"
}
export CUDA_MPS_PIPE_DIRECTORY=$PWD/theirs CUDA_MPS_LOG_DIRECTORY=$PWD/theirs
install -d -o 1 theirs
control -d
trap 'echo quit | control' EXIT
