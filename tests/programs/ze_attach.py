"""Loads Level Zero, starts it if told to, and then asks for GPU 5 with a mask of its own."""

import ctypes
import os
import sys

import gpurun

level_zero = ctypes.CDLL("libze_loader.so.1")
if "started" in sys.argv:
    level_zero.zeInit(1)
place = gpurun.attach(gpu_ids=5, set_mask=True)
print(place.device, os.environ["ZE_AFFINITY_MASK"], place.warnings)
