#!/bin/bash
# Starts a job of two rank-that-ends-on-request.sh, ends it, and waits for it: start-and-end-job.sh ENDING COMMAND...
# ENDING is a shell command, in which $! is the job.
rm -f pid? end crash
# A background job would ignore SIGINT.
env --default-signal "${@:2}" </dev/null &
for _ in {1..1200}; do
    [ -s pid0 ] && [ -s pid1 ] && break
    sleep 0.05
done
eval "$1"
wait $!
