#!/bin/bash
# Runs a command twice, and makes the file "end" whenever the loop goes on after it: run-twice.sh COMMAND...
for _ in 1 2; do
    "$@"
    touch end
done
