"""The C interface of gpurun.h. The library is loaded at the first call, not on import."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Generator
from contextlib import contextmanager
from ctypes import c_char, c_char_p, c_int, c_int64, c_size_t
from pathlib import Path

Hook = ctypes.CFUNCTYPE(c_int)


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_char_p) for name in ("gpu_ids", "gpu_mem", "bind", "prefer", "membind")),
        *((name, c_char_p) for name in ("wait_for_gpu", "meet_timeout")),
        ("cores", c_int),
        ("cpu_fallback", c_int),
        ("interrupted", Hook),
        *((name, c_char_p) for name in ("ignore_config", "gpus", "max_busy")),
        *((name, c_int) for name in ("jobs_per_gpu", "exclusive_gpu", "honor_claims", "set_mask")),
    )


class Placement(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_int) for name in ("device", "gpu", "sharers", "numa", "rank", "local_rank", "local_size")),
        ("free_mib", c_int64),
        *((name, c_char_p) for name in ("uuid", "cpus", "nic", "warnings")),
        ("device_count", c_int),
        ("devices", ctypes.POINTER(c_int)),
    )


class Gpu(ctypes.Structure):
    _fields_ = (
        ("index", c_int),
        ("device", c_int),
        ("free_mib", c_int64),
        ("total_mib", c_int64),
        ("uuid", c_char * 96),
        ("name", c_char * 96),
    )


@functools.lru_cache(maxsize=None)
def library() -> ctypes.CDLL:
    # A wheel keeps the library inside the package; an installed tree has it in lib/, two folders up.
    package, name = Path(__file__).resolve().parent, "libgpurun.so.1"
    found = [path for path in (package / name, package.parent.parent / name) if path.exists()]
    loaded = ctypes.CDLL(str(found[0]) if found else name)
    loaded.gpurun_last_error.restype = c_char_p
    loaded.gpurun_gpus.argtypes = (ctypes.POINTER(Gpu), c_size_t, c_int)
    return loaded


def _c_environment() -> dict[bytes, bytes]:
    entries = ctypes.POINTER(c_char_p).in_dll(ctypes.CDLL(None), "environ")
    lines: list[bytes] = []
    while entries and entries[len(lines)] is not None:
        lines.append(entries[len(lines)])
    return {name: value for name, _, value in (line.partition(b"=") for line in lines)}


@contextmanager
def following_environment() -> Generator[None, None, None]:
    """Repeats in os.environ, which is Python's own copy, what the library changes meanwhile."""
    before = _c_environment()
    try:
        yield
    finally:
        after = _c_environment()
        os.environb.update(after.items() - before.items())
        for name in before.keys() - after.keys():
            os.environb.pop(name, None)


def _catch_signals(caught: list[BaseException]) -> Generator[int, None, None]:
    # Python runs its signal handlers when this is resumed. In a plain function that could be
    # before the try, and ctypes would print the exception and drop it.
    try:
        while True:
            yield 0
    except GeneratorExit:
        return
    except BaseException as error:  # noqa: BLE001 (attach raises it again)
        caught.append(error)
    while True:
        yield 1


def attach(options: Options, placement: Placement) -> int:
    """gpurun_attach, whose wait ends with the exception of a signal handler, such as KeyboardInterrupt."""
    caught: list[BaseException] = []
    catcher = _catch_signals(caught)
    next(catcher)
    options.interrupted = Hook(catcher.__next__)
    status: int = library().gpurun_attach(ctypes.byref(options), ctypes.byref(placement))
    if caught:
        raise caught[0]
    return status
