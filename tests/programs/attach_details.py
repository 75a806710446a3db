"""Checks that the import loads no library, and prints the details of a placement and of the GPUs."""

import sys
from pathlib import Path

import gpurun

assert not any(name in Path("/proc/self/maps").read_text() for name in ("libcuda", "libgpurun"))
assert "torch" not in sys.modules
gpurun.ensure_cuda()
place = gpurun.attach(gpu_ids=0, cores=1, meet_timeout=2.5)
print(gpurun.device(), place.gpu, place.free_mib, place.sharers, place.nic, place.warnings)
print([(gpu.device, gpu.free_mib, gpu.total_mib) for gpu in gpurun.gpus()])
