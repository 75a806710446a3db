#!/bin/bash
# Runs inside the NUMA guest. Each case prints "## NAME", then a line a rank (its GPU, the kernel's
# Cpus_allowed_list and its memory policy) and gpurun's messages.
set -u
cat >"$TMPDIR/rank" <<'END'
#!/bin/sh
while read -r key value; do [ "$key" = Cpus_allowed_list: ] && cpus=$value; done </proc/self/status
read -r _ policy _ </proc/self/numa_maps
echo "${GPURUN_GPU--1} $cpus $policy"
END
chmod +x "$TMPDIR/rank"

try() {
    echo "## $1"
    shift
    "$@" rank 2>&1
}

# in_cpuset CPUS NODES COMMAND...
in_cpuset() (
    group=$(mktemp -d /sys/fs/cgroup/test-XXXXXX)
    echo "$1" >"$group/cpuset.cpus"
    echo "$2" >"$group/cpuset.mems"
    echo 0 >"$group/cgroup.procs"
    shift 2
    exec "$@"
)
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control

try launch gpurun -n 40
try openmpi mpirun.openmpi -n 40 gpurun
try by-core mpirun.openmpi -n 40 --map-by core gpurun
try mpich mpiexec.mpich -n 40 gpurun
try alone gpurun
try strict gpurun -n 2 --mpi none --membind strict
try preferred gpurun -n 2 --mpi none --membind preferred
try cpuset in_cpuset 4-7,30-33 0-1 gpurun -n 8
try far in_cpuset 0-7 0-1 gpurun -n 2 --mpi none
try no-memory in_cpuset 0-39 0 gpurun --membind strict
try threads env OMP_NUM_THREADS=16 gpurun -n 2
try pinned-threads env OMP_NUM_THREADS=16 mpirun.openmpi -n 2 gpurun
try one-socket mpirun.openmpi -n 4 --map-by core --bind-to core gpurun
try locality mpirun.openmpi -n 4 --map-by core --bind-to core gpurun --prefer locality
try deal mpirun.openmpi -n 4 --map-by core --bind-to core gpurun --bind deal
try unbound gpurun -n 2 --mpi none --bind none
try nvml-locality env STANDIN_MACHINE="$STANDIN_MACHINE.off-bus" gpurun -n 2 --mpi none
try coupled gpurun --mpi mpich -n 2 -c 4 rank : -n 2 -g 0
try coupled-wrapped mpiexec.mpich -n 2 gpurun -c 4 rank : -n 2 gpurun -g 0
try interleave gpurun -c 30 -q --membind interleave
try reserved gpurun -n 2 --mpi none --reserve-cpus first-of-socket
try mapped mpirun.openmpi -n 2 gpurun --map-cpu 30-31:4,6
try bound-by-default mpirun.openmpi -n 1 gpurun

mkfifo "$TMPDIR/started" "$TMPDIR/finish"
# shellcheck disable=SC2016 # The first job's own shell expands these.
gpurun sh -c 'echo >"$TMPDIR/started"; read -r _ <"$TMPDIR/finish"' &
read -r _ <"$TMPDIR/started"
try second-job gpurun
echo >"$TMPDIR/finish"
wait
