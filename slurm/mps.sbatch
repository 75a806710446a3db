#!/bin/bash
# Twenty ranks on each GPU, with their kernels running together under MPS. gpurun starts the
# daemon, tests that every rank reaches its GPU through it, and stops it with the job.
#
#   sbatch mps.sbatch ./solver input.nml
#
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks=40
#SBATCH --gres=gpu:2
#SBATCH --time=00:10:00

gpurun -n auto --mps --check -- "${@:-./solver}"
