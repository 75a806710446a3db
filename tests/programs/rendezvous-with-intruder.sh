#!/bin/bash
# Runs a job of two ranks twice, while ./intruder.py first talks to its socket and then holds the name:
# AS_OTHER_USER=WORDS rendezvous-with-intruder.sh COMMAND...
program=("$@")

rank() {
    PALS_APID=$$ PALS_LOCAL_RANKID=$1 PALS_LOCAL_SIZE=2 exec gpurun --meet-timeout 60 "${program[@]}"
}

intrude() {
    rm -f said
    $AS_OTHER_USER python3 intruder.py "$1" "$name" >said &
    intruders+=($!)
    until [ -s said ]; do sleep 0.02; done
}

socket_of() {
    for fd in /proc/"$1"/fd/*; do
        grep -E " $(readlink "$fd" | tr -dc 0-9) @gpurun.*/plan/0$" /proc/net/unix
    done | cut -d@ -f2
}

rank 0 &
first=$!
until name=$(socket_of $first); [ -n "$name" ]; do sleep 0.02; done
intrude talk
(rank 1)
wait $first

intrude hold
rank 0 &
(rank 1)
wait $!
kill "${intruders[@]}"
