#!/bin/bash
# Functions for a script that keeps jobs running until it ends: . background-jobs.sh
trap 'kill $(jobs -p) 2>/dev/null' EXIT

# start NAME OPTION...: starts a job that writes its GPU, its CPUs and its pid to the file NAME.
start() {
    # shellcheck disable=SC2016 # The job's shell expands these.
    gpurun "${@:2}" sh -c 'echo $GPURUN_GPU $GPURUN_CPUS $$ > $0; exec sleep 300' "$1" &
}

# await FILE: waits up to a minute until the file is not empty.
await() {
    for _ in {1..1200}; do
        [ -s "$1" ] && return
        sleep 0.05
    done
    exit 99
}

# hold NAME OPTION...: starts a job, and waits until it runs.
hold() {
    start "$@"
    await "$1"
}
