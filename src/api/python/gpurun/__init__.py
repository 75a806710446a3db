"""The right GPU for each rank, and the cores next to it: ``torch.cuda.set_device(gpurun.device())``.

Importing this loads neither CUDA nor any framework. Call it before CUDA is first used.
"""

from __future__ import annotations

import contextlib
import ctypes
import operator
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from . import _native

__all__ = ["Error", "Gpu", "Placement", "attach", "device", "ensure_cuda", "gpus", "release"]
__version__ = "@VERSION@"  # Filled in when the module is installed.

_MOST_GPUS = 256


class Error(RuntimeError):
    """What went wrong, with the fix."""


@dataclass(frozen=True)
class Placement:
    """Where this process runs. What is unknown is None."""

    device: int  #: The CUDA ordinal in this process; -1 for the CPU.
    gpu: int | None  #: The GPU's index in ``gpurun topo``.
    uuid: str | None
    free_mib: int | None  #: When the plan was made.
    sharers: int  #: The job's ranks on the GPU, this one included.
    cpus: str  #: Such as "0-3".
    numa: int | None
    nic: str | None
    rank: int
    local_rank: int
    local_size: int
    warnings: tuple[str, ...]  #: One rank of each node gets these.
    devices: tuple[int, ...] = ()  #: The CUDA ordinals of all its GPUs, ``device`` first.


@dataclass(frozen=True)
class Gpu:
    """One GPU of the node. What is unknown is None."""

    index: int
    device: int | None  #: Its CUDA ordinal in this process, unless the mask hides it.
    uuid: str | None
    name: str | None
    free_mib: int | None
    total_mib: int | None


def _checked(status: int) -> int:
    if status < -1:
        raise Error(_text(_native.library().gpurun_last_error()))
    return status


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def _warn(lines: bytes) -> None:
    for line in _text(lines).splitlines():
        warnings.warn(line, RuntimeWarning, stacklevel=3)


def _known(number: int) -> int | None:
    return number if number >= 0 else None


def _count(name: str, count: int | None, least: int) -> int:
    """A number for the C interface, where 0 stands for none."""
    if count is not None and (count < least or ctypes.c_int(count).value != count):
        raise Error(f"{name}={count} is out of range; give a number from 1 up")
    return count or 0


def device() -> int:
    """Places this process, and returns its CUDA ordinal. After a success, later calls give the same answer."""
    return attach().device


def attach(
    *,
    gpus: int | str | None = None,
    gpu_ids: int | str | Iterable[int | str] | None = None,
    gpu_mem: str | None = None,
    cores: int | None = None,
    bind: str | None = None,
    prefer: str | None = None,
    membind: str | None = None,
    wait_for_gpu: float | str | None = None,
    meet_timeout: float | str | None = None,
    cpu_fallback: bool | None = None,
    exclusive_gpu: bool | None = None,
    jobs_per_gpu: int | None = None,
    max_busy: int | str | None = None,
    honor_claims: bool | None = None,
    set_mask: bool = False,
    ignore_config: str | Iterable[str] = (),
) -> Placement:
    """Like device(), with the command line's options and the whole placement. A bare time is seconds.

    An option that is None comes from the configuration files, unless ignore_config has its name or is "all".
    set_mask leaves CUDA_VISIBLE_DEVICES only this process's GPUs, so that a bare ``.cuda()`` is right.
    Its caller needs no result, so each warning is then also a RuntimeWarning.
    """
    ignored = [ignore_config] if isinstance(ignore_config, str) else list(ignore_config)
    switches = {"cpu_fallback": cpu_fallback, "exclusive_gpu": exclusive_gpu, "honor_claims": honor_claims}
    ignored += [name for name, is_on in switches.items() if is_on is not None]
    if isinstance(gpu_ids, Iterable) and not isinstance(gpu_ids, str):
        gpu_ids = ",".join(gpu if isinstance(gpu, str) else str(operator.index(gpu)) for gpu in gpu_ids)
    if isinstance(wait_for_gpu, bool):
        ignored.append("wait_for_gpu")
        wait_for_gpu = "24h" if wait_for_gpu else None
    texts = {
        "gpus": gpus,
        "gpu_ids": gpu_ids,
        "gpu_mem": gpu_mem,
        "bind": bind,
        "prefer": prefer,
        "membind": membind,
        "wait_for_gpu": wait_for_gpu,
        "meet_timeout": meet_timeout,
        "max_busy": max_busy,
        "ignore_config": ",".join(ignored) or None,
    }
    options = _native.Options(
        size=ctypes.sizeof(_native.Options),
        cores=_count("cores", cores, least=0),
        jobs_per_gpu=_count("jobs_per_gpu", jobs_per_gpu, least=1),
        set_mask=bool(set_mask),
        **{name: bool(is_on) for name, is_on in switches.items()},
        **{name: str(value).encode() for name, value in texts.items() if value is not None},
    )
    made = _native.Placement(size=ctypes.sizeof(_native.Placement))
    with _native.following_environment() if set_mask else contextlib.nullcontext():
        _checked(_native.attach(options, made))
    if set_mask:
        _warn(made.warnings)
    return Placement(
        device=made.device,
        gpu=_known(made.gpu),
        uuid=_text(made.uuid) or None,
        free_mib=_known(made.free_mib),
        sharers=made.sharers,
        cpus=_text(made.cpus),
        numa=_known(made.numa),
        nic=_text(made.nic) or None,
        rank=made.rank,
        local_rank=made.local_rank,
        local_size=made.local_size,
        warnings=tuple(_text(made.warnings).splitlines()),
        devices=tuple(made.devices[: made.device_count]),
    )


def release() -> None:
    """Ends this process's claim and undoes its binding and set_mask, so that a later call places it afresh.

    It frees no GPU memory. What cannot be undone gives a RuntimeWarning.
    """
    text = ctypes.c_char_p()
    with _native.following_environment():
        _checked(_native.library().gpurun_release(ctypes.byref(text)))
    _warn(text.value or b"")


def gpus() -> list[Gpu]:
    """The node's GPUs, with their free memory now."""
    found = (_native.Gpu * _MOST_GPUS)()
    count = _checked(_native.library().gpurun_gpus(found, ctypes.sizeof(_native.Gpu), _MOST_GPUS))
    return [
        Gpu(
            index=gpu.index,
            device=_known(gpu.device),
            uuid=_text(gpu.uuid) or None,
            name=_text(gpu.name) or None,
            free_mib=_known(gpu.free_mib),
            total_mib=_known(gpu.total_mib),
        )
        for gpu in found[:count]
    ]


def ensure_cuda() -> None:
    """Repairs a driver mismatch if need be, or raises Error with the doctor's finding. It places nothing."""
    _checked(_native.library().gpurun_ensure_cuda())
