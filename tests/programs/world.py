"""Prints "RANK of SIZE GPU", where SIZE is counted by a reduction over the whole world."""

import os

from mpi4py import MPI

size = MPI.COMM_WORLD.allreduce(1)
os.write(1, f"{MPI.COMM_WORLD.rank} of {size} {os.environ.get('GPURUN_GPU')}\n".encode())
