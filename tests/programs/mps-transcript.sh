#!/bin/bash
# mps-transcript.sh SERVER_FOLDER CLIENT: prints what the nvidia-cuda-mps-control on PATH does on a
# machine without a GPU. The real program and its stand-in must give the same text.
set -u
export CUDA_MPS_PIPE_DIRECTORY=$PWD/pipes CUDA_MPS_LOG_DIRECTORY=$PWD/pipes GPURUN_DEVICE=0 LC_ALL=C
server_folder=$(realpath "$1") client=$2

ask() {
    echo "> $1"
    echo "$1" | timeout 20 nvidia-cuda-mps-control 2>&1
    echo "status $?"
}

# eventually COMMAND...
eventually() {
    for _ in {1..400}; do
        "$@" && return
        sleep 0.05
    done
    return 1
}
answers() { echo get_server_list | nvidia-cuda-mps-control >/dev/null 2>&1; }
has_no_server() { [[ -z $(echo get_server_list | nvidia-cuda-mps-control) ]]; }

# start [VARIABLE=VALUE...]
start() {
    env "$@" nvidia-cuda-mps-control -f >daemon.log 2>&1 &
    daemon=$!
    eventually answers || exit
}

stop() {
    eventually has_no_server
    # After a server has failed, the real command's own status is 0 or 1 by chance.
    echo 'quit -t 1' | timeout 20 nvidia-cuda-mps-control
    wait "$daemon"
    echo "the daemon's status is $?"
    ls pipes
    sed -nE 's/^\[[^]]*\] (Failed to start.*|Server [0-9]+ exited.*|Exit with.*)/\1/p' daemon.log | sed -E 's/[0-9]{2,}/PID/' | sort -u
}

umask 022
mkdir pipes
ask get_server_list

echo '# An idle daemon'
start CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=30
stat -c '%n %F' pipes/*
stat -c '%n %a' pipes/control
nvidia-cuda-mps-control -d 2>&1
echo "status $?"
for request in get_server_list 'get_server_status 1' 'get_client_list 1' x get_default_active_thread_percentage; do
    ask "$request"
done
stop

for path in "$PATH" "$PATH:$server_folder"; do
    echo '# A server that cannot be found, and then one without a GPU'
    start PATH="$path"
    ask "start_server -uid $UID"
    eventually has_no_server
    "$client" 2>&1
    stop
done

echo '# A folder whose name is one byte too long'
long=$(printf '%s/%090d' "$PWD" 0 | cut -c1-88)
mkdir "$long"
CUDA_MPS_PIPE_DIRECTORY=$long timeout 20 nvidia-cuda-mps-control -f &>/dev/null
echo "status $?"
