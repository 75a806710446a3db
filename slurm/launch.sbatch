#!/bin/bash
# gpurun starts the ranks. It chooses srun's --mpi for the program, and divides the job's cores
# among the ranks.
#
#   sbatch launch.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks=40
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

gpurun -n auto -- "${@:-./solver}"
