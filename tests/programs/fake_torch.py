"""Plays a PyTorch that was built for FAKE_CUDA, FAKE_HIP or FAKE_XPU, if any, and fails to start with FAKE_ERROR, if any."""

import os
from types import SimpleNamespace


def init():
    if "FAKE_ERROR" in os.environ:
        raise RuntimeError(os.environ["FAKE_ERROR"])


__version__ = "2.7.0"
version = SimpleNamespace(cuda=os.environ.get("FAKE_CUDA"), hip=os.environ.get("FAKE_HIP"), xpu=os.environ.get("FAKE_XPU"))
backends = SimpleNamespace(cudnn=SimpleNamespace(version=lambda: 90501))
cuda = xpu = SimpleNamespace(
    init=init,
    device_count=lambda: 1,
    get_device_properties=lambda _: SimpleNamespace(name="Card", major=8, minor=0, total_memory=80 << 30),
)
