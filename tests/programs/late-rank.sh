#!/bin/bash
# Runs ./program under gpurun, which the ranks in LATE call only once UNTIL holds: late-rank.sh LATE UNTIL PREFIX OPTION...
# LATE is a list such as "1 2 3", UNTIL is a shell command, and PREFIX holds the words before a late rank's gpurun.
export LAST=$((${PMI_SIZE:-${OMPI_COMM_WORLD_SIZE:-$SLURM_NTASKS}} - 1))
rank=${PMI_RANK:-${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}}
prefix=()
if [[ " $1 " == *" $rank "* ]]; then
    until eval "$2"; do sleep 0.05; done
    sleep 0.5
    read -ra prefix <<<"$3"
fi
exec "${prefix[@]}" gpurun --meet-timeout 1 "${@:4}" ./program
