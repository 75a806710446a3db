#!/bin/bash
# Counts the ranks that land next to their GPU, of 40, under each launcher and way of choosing.
# Runs inside the NUMA guest, where GPU 0 is next to CPUs 0-19 and GPU 1 next to 20-39.
set -u
cd "$TMPDIR" || exit
cat >rank <<'END'
#!/bin/sh
while read -r key value; do [ "$key" = Cpus_allowed_list: ] && cpus=$value; done </proc/self/status
echo "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}} ${GPURUN_GPU:--} ${cpus%%[-,]*} ${cpus##*[-,]}"
END
chmod +x rank

start_slurm() {
    export SLURM_CONF=$TMPDIR/slurm.conf
    cat >"$SLURM_CONF" <<END
ClusterName=guest
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$TMPDIR/munge.sock
StateSaveLocation=$TMPDIR/slurm-state
SlurmdSpoolDir=$TMPDIR/spool
MailProg=/bin/true
MessageTimeout=100
ProctrackType=proctrack/pgid
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 Sockets=2 CoresPerSocket=20 ThreadsPerCore=1 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
END
    for gpu in 0 1; do
        mknod -m 666 "/dev/nvidia$gpu" c 60 "$gpu"
        echo "Name=gpu File=/dev/nvidia$gpu Cores=$((20 * gpu))-$((20 * gpu + 19))"
    done >gres.conf
    # Version 2 would need systemd, and no cgroup is used.
    echo CgroupPlugin=cgroup/v1 >cgroup.conf
    mkdir spool
    # Slurm looks its addresses up in a way that needs one besides 127.0.0.1.
    ip addr add 127.0.0.2/8 dev lo
    mungekey --create --keyfile munge.key
    munged --force --key-file "$TMPDIR/munge.key" --socket "$TMPDIR/munge.sock" --pid-file "$TMPDIR/munge.pid" \
        --log-file "$TMPDIR/munge.log" --seed-file "$TMPDIR/munge.seed"
    slurmctld && slurmd
}

# near GPU COMMAND...: GPU is an awk expression of $1, the rank, and $2, gpurun's choice.
near() {
    timeout 400 "${@:2}" ./rank | awk "{ gpu = $1; near += int(\$3 / 20) == gpu && int(\$4 / 20) == gpu }
        END { printf \"%s\", NR == 40 ? near : \"failed\" }"
}

echo '| Launcher | gpurun | rank % 2 | rank / 20 |'
echo '|---|---|---|---|'
# shellcheck disable=SC2016 # for awk
row() { echo "| \`$*\` | $(near '$2' "$@" gpurun) | $(near '$1 % 2' "$@") | $(near 'int($1 / 20)' "$@") |"; }
row mpirun.openmpi -n 40
row mpirun.openmpi -n 40 --map-by core
row mpiexec.mpich -n 40
row mpiexec.mpich -n 40 -bind-to core
# shellcheck disable=SC2016
echo "| \`gpurun -n 40\` | $(near '$2' gpurun -n 40) | | |"
start_slurm >&2
row srun --gres=gpu:2 -n 40
row srun --gres=gpu:2 -n 40 -m block:block
