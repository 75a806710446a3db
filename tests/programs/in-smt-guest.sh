#!/bin/bash
# Runs inside a guest of 2 sockets x 4 cores x 2 threads, where ./threads and ./attach are the two
# builds of threads.c. Each case prints its name before each line of its output.
set -u

try() {
    name=$1
    shift
    "$@" ./threads 2>&1 | sed "s/^/$name /"
}

in_quota() (
    group=$(mktemp -d /sys/fs/cgroup/test-XXXXXX)
    echo "$1 100000" >"$group/cpu.max"
    mkdir "$group/inner"
    echo 0 >"$group/inner/cgroup.procs"
    shift
    exec "$@"
)
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control

try proc-bind env OMP_PROC_BIND=true gpurun
try by-thread env OMP_PROC_BIND=close OMP_PLACES=threads gpurun
try smt-off env OMP_PROC_BIND=true gpurun --smt off
try cpu-list env GOMP_CPU_AFFINITY=0-15 gpurun -q
OMP_PROC_BIND=true ./attach | head -1 | sed "s/^/library /"
try quota in_quota 250000 gpurun
try shared-quota in_quota 400000 gpurun -n 2 --mpi none
