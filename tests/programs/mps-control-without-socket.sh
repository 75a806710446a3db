#!/bin/bash
# Plays an MPS control program that reports an active server, and leaves no working socket behind.
if [ $# != 0 ]; then
    touch "$CUDA_MPS_PIPE_DIRECTORY/control"
    exec sleep 100
fi
case $(cat) in
get_server_list) echo 1 ;;
get_server_status*) echo ACTIVE ;;
esac
