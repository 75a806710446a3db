"""Trains with a real PyTorch DataLoader, which each argument sets up in turn.

An argument is like workers=2,work=0.02. Its phase lasts until the file ready.N, which it makes,
is removed; or for `seconds`. The GPU is only opened, so a step's time on it is a sleep.
"""

import ctypes
import functools
import os
import sys
import time
from pathlib import Path

import torch


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def bind(cpus, _worker):
    """After a fork, OpenMP gives the child the CPUs that the program started with."""
    os.sched_setaffinity(0, cpus)


class Samples(torch.utils.data.Dataset):
    def __init__(self, options):
        self.options = options

    def __len__(self):
        return int(self.options.get("epoch", 100_000))

    def __getitem__(self, index):
        spin(float(self.options.get("work", 0)))
        time.sleep(float(self.options.get("wait", 0)))
        return torch.full((8,), float(index))


def train(options, ready):
    workers = int(options["workers"])
    loader = torch.utils.data.DataLoader(
        Samples(options),
        num_workers=workers,
        multiprocessing_context=options.get("start"),
        worker_init_fn=functools.partial(bind, os.sched_getaffinity(0)),
    )
    model, end = torch.nn.Linear(8, 1), None
    while True:
        for batch in loader:
            if end is None:
                ready.touch()
                end = time.monotonic() + float(options.get("seconds", 120))
            model(batch).sum().backward()
            spin(float(options.get("compute", 0)))
            time.sleep(float(options.get("step", 0)))
            if time.monotonic() > end or not ready.exists():
                return


if __name__ == "__main__":
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    torch.set_num_threads(1)
    cpus = sorted(os.sched_getaffinity(0))
    for phase, argument in enumerate(sys.argv[1:]):
        options = dict(item.split("=") for item in argument.split(","))
        os.sched_setaffinity(0, cpus[: int(options.get("cpus", len(cpus)))])
        train(options, Path(f"ready.{phase}"))
