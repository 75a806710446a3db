#!/bin/bash
# gpurun starts the ranks: it picks srun's --mpi for the program, and deals out the job's cores.
#
#   sbatch launch.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks=40
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

gpurun -n auto -- "${@:-./solver}"
