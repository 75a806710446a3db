#!/bin/bash
# Twenty ranks share each GPU, and MPS lets their kernels run at the same time. gpurun starts the
# MPS daemon, tests that every rank reaches its GPU through it, and stops it when the job ends.
#
#   sbatch mps.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks=40
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

gpurun -n auto --mps --check -- "${@:-./solver}"
