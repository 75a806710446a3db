#!/bin/bash
# Starts four ranks per GPU, however many nodes the job has. Each node makes its own plan.
#
#   sbatch multi-node.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

gpurun --ranks-per-gpu 4 -- "${@:-./solver}"
