"""Asks the library, and checks its answer against CUDA and the kernel. As a program: asking.py [OPTIONS]

OPTIONS are those of attach, as JSON. It prints "GPU DEVICES CPUS", or the error.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
import uuid
from typing import Any

import gpurun


def cuda_uuids() -> list[str]:
    """Starts CUDA, and lists what it shows."""
    cuda, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), []
    assert cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
    for device in range(count.value):
        buffer = ctypes.create_string_buffer(16)
        assert cuda.cuDeviceGetUuid_v2(buffer, device) == 0
        found.append(str(uuid.UUID(bytes=buffer.raw)))
    return found


def listed(numbers: Any) -> str:
    return ",".join(map(str, numbers))


def ask(options: dict[str, Any]) -> str:
    try:
        place = gpurun.attach(**options)
    except gpurun.Error as error:
        return f"error: {error}"
    assert place == gpurun.attach()
    assert place.uuid is None or place.uuid[4:] == cuda_uuids()[place.device]
    return f"{place.gpu} {listed(place.devices)} {listed(sorted(os.sched_getaffinity(0)))}"


if __name__ == "__main__":
    os.write(1, (ask(json.loads(sys.argv[1]) if sys.argv[1:] else {}) + "\n").encode())
