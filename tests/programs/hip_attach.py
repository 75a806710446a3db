"""Loads HIP, asks for a GPU before or after it starts, and prints the GPU and the address of HIP's device."""

import ctypes
import sys

import gpurun

hip = ctypes.CDLL("libamdhip64.so.6")
count, address = ctypes.c_int(), ctypes.create_string_buffer(32)
if "started" in sys.argv:
    hip.hipGetDeviceCount(ctypes.byref(count))
place = gpurun.attach(gpu_ids=2, set_mask="set_mask" in sys.argv)
hip.hipGetDeviceCount(ctypes.byref(count))
hip.hipDeviceGetPCIBusId(address, len(address), place.device)
print(place.gpu, place.device, count.value, address.value.decode())
