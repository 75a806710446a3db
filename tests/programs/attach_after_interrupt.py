"""One of two MPICH ranks, which attach again after an alarm has interrupted the leader's wait for a GPU."""

import os
import signal
import time

import gpurun

rank = int(os.environ["PMI_RANK"])
signal.signal(signal.SIGALRM, signal.default_int_handler)
time.sleep(rank)
signal.alarm(3 - 3 * rank)
try:
    gpurun.attach(gpu_mem="50G", wait_for_gpu="20s")
except (KeyboardInterrupt, gpurun.Error):
    place = gpurun.attach()
    os.write(1, f"{rank} {place.gpu} {place.warnings}\n".encode())
