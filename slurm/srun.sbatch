#!/bin/bash
# srun starts the ranks and binds them to cores. gpurun gives each rank the GPU next to its cores.
# --mpi=pmix is for Open MPI. A program built with MPICH needs --mpi=pmi2.
#
#   sbatch srun.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks=40
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

srun --mpi=pmix --kill-on-bad-exit gpurun -- "${@:-./solver}"
