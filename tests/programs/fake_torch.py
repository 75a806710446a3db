"""Plays a PyTorch that was built for the CUDA in FAKE_CUDA, if any, and fails to start with FAKE_ERROR, if any."""

import os
from types import SimpleNamespace


def init():
    if "FAKE_ERROR" in os.environ:
        raise RuntimeError(os.environ["FAKE_ERROR"])


__version__ = "2.7.0"
version = SimpleNamespace(cuda=os.environ.get("FAKE_CUDA"))
backends = SimpleNamespace(cudnn=SimpleNamespace(version=lambda: 90501))
cuda = SimpleNamespace(
    init=init,
    device_count=lambda: 1,
    get_device_properties=lambda _: SimpleNamespace(name="Card", major=8, minor=0, total_memory=80 << 30),
)
