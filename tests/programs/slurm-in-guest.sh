#!/bin/bash
# Runs inside the NUMA guest, beside its Slurm. Each rank prints the case's name, its GPU, the
# kernel's Cpus_allowed_list, and the GPU files that its cgroup lets it open.
set -eu
cat >"$TMPDIR/rank" <<'END'
#!/bin/sh
while read -r key value; do [ "$key" = Cpus_allowed_list: ] && cpus=$value; done </proc/self/status
for gpu in 0 1; do [ -r /dev/nvidia$gpu ] && open=$open$gpu; done
echo "$1 $GPURUN_GPU $cpus $open"
END
chmod +x "$TMPDIR/rank"

[ "$(stat -f -c %T /sys/fs/cgroup)" = cgroup2fs ]
salloc -Q -n40 --gres=gpu:2 gpurun -n auto --mpi none rank reference
salloc -Q -n2 -c20 --gpus-per-task=1 bash -ec '
    srun gpurun rank wrapped
    gpurun -n auto --mpi none rank launched
    gpurun -n 4 --mpi none rank resized'
salloc -Q -n1 -c40 --gpus-per-task=2 gpurun -n auto --mpi none printenv CUDA_VISIBLE_DEVICES
