"""Estimates pi from random points. Each rank uses its GPU if PyTorch is installed.

Run it with: mpirun -n 4 python estimate_pi.py
"""

import importlib
import importlib.util
import random
import sys

import gpurun
from mpi4py import MPI

POINTS = 100_000


def points_in_circle(device: int, seed: int) -> int:
    if device < 0 or importlib.util.find_spec("torch") is None:
        draw = random.Random(seed).random
        return sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(POINTS))
    torch = importlib.import_module("torch")
    torch.cuda.set_device(device)
    torch.manual_seed(seed)
    return int((torch.rand(POINTS, 2, device="cuda").square().sum(dim=1) < 1).sum())


world = MPI.COMM_WORLD
place = gpurun.attach(cpu_fallback=True)
sys.stdout.write(f"rank {world.rank}: {place.uuid} is device {place.device}, CPUs {place.cpus}\n")
hits = world.allreduce(points_in_circle(place.device, world.rank))
if world.rank == 0:
    sys.stdout.write(f"{world.size} ranks: pi is about {4 * hits / (POINTS * world.size):.2f}\n")
