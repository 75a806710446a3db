#!/bin/bash
# Four ranks for each GPU of the job, however many nodes it has. Each node plans for itself.
#
#   sbatch multi-node.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

gpurun --ranks-per-gpu 4 -- "${@:-./solver}"
