"""Prints what one GPU framework, named by the argument, says of itself, as a line of JSON."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any, Callable, Dict

Report = Dict[str, Any]
load = importlib.import_module


def device(name: str, capability: str | None, memory: int | None) -> Report:
    return {"name": name, "capability": capability, "memory_bytes": memory}


def dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def installed(*names: str) -> str | None:
    """The version of the first of these distributions that is installed."""
    for name in names:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            pass
    return None


def installer(module: str) -> str | None:
    """What installed a module in a conda environment. pip may have replaced conda's package."""
    package = "pytorch" if module == "torch" else module
    if not any(Path(sys.prefix, "conda-meta").glob(f"{package}-[0-9]*.json")):
        return None
    try:
        written = importlib.metadata.distribution(module).read_text("INSTALLER") or ""
    except importlib.metadata.PackageNotFoundError:
        written = ""
    return written.strip() or "conda"


def torch(report: Report) -> None:
    module = load("torch")
    hip, xpu = getattr(module.version, "hip", None), getattr(module.version, "xpu", None)
    report.update(version=str(module.__version__), cuda=module.version.cuda, hip=hip)
    if xpu:
        report["vendor"] = "intel"
        for index in range(module.xpu.device_count()):
            found = module.xpu.get_device_properties(index)
            report["devices"].append(device(found.name, None, found.total_memory))
        return
    if hip:
        report["vendor"] = "amd"
    elif module.version.cuda:
        report["vendor"] = "nvidia"
        report["cudnn"] = str(module.backends.cudnn.version() or "") or None
    else:
        report["cpu_only"] = True
        return
    # A build for AMD's GPUs calls them CUDA devices too.
    module.cuda.init()
    for index in range(module.cuda.device_count()):
        found = module.cuda.get_device_properties(index)
        report["devices"].append(device(found.name, f"{found.major}.{found.minor}", found.total_memory))


def jax(report: Report) -> None:
    module = load("jax")
    plugins = [major for major in (13, 12, 11) if installed(f"jax-cuda{major}-plugin")]
    built_in = "cuda" in (installed("jaxlib") or "")
    report.update(version=module.__version__, cuda=str(plugins[0]) if plugins else None)
    report["cudnn"] = installed(*(f"nvidia-cudnn-cu{major}" for major in plugins))
    if plugins or built_in:
        report["vendor"] = "nvidia"
    elif installed("jax-rocm7-plugin", "jax-rocm60-plugin"):
        report["vendor"] = "amd"
    report["cpu_only"] = "vendor" not in report and module.default_backend() == "cpu"
    if report["cpu_only"]:
        return
    for found in module.devices("gpu"):
        memory = (found.memory_stats() or {}).get("bytes_limit")
        report["devices"].append(device(found.device_kind, getattr(found, "compute_capability", None), memory))


def cupy(report: Report) -> None:
    module = load("cupy")
    runtime = module.cuda.runtime
    is_hip = getattr(runtime, "is_hip", False)
    report.update(version=module.__version__, vendor="amd" if is_hip else "nvidia")
    if not is_hip:
        report["cuda"] = dotted(runtime.runtimeGetVersion())
    for index in range(runtime.getDeviceCount()):
        found = runtime.getDeviceProperties(index)
        capability = f"{found['major']}.{found['minor']}"
        report["devices"].append(device(found["name"].decode(), capability, found["totalGlobalMem"]))


def pycuda(report: Report) -> None:
    report.update(version=load("pycuda").VERSION_TEXT, vendor="nvidia")
    driver = load("pycuda.driver")
    report["cuda"] = "{}.{}".format(*driver.get_version())
    driver.init()
    for index in range(driver.Device.count()):
        found = driver.Device(index)
        report["devices"].append(device(found.name(), "{}.{}".format(*found.compute_capability()), found.total_memory()))


def main(name: str) -> None:
    probes: dict[str, Callable[[Report], None]] = {"torch": torch, "jax": jax, "cupy": cupy, "pycuda": pycuda}
    # With -c the working folder is searched first, where a script may be called torch.py.
    sys.path = [folder for folder in sys.path if folder]
    report: Report = {"installed": importlib.util.find_spec(name) is not None, "devices": []}
    report.update(installer=installer(name), prefix=sys.prefix)
    try:
        if report["installed"]:
            probes[name](report)
    except Exception as error:  # noqa: BLE001 - whatever a framework raises is the finding
        report["error"] = f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]
    print("\n" + json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
