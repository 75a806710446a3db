"""Builds the wheel: the Python module, the library, and the native command.

The command is installed as it is, not behind a Python launcher, because it runs in front of every
rank. The usual backends cannot put both a Rust binary and a Rust library into one wheel.
"""

from __future__ import annotations

import base64
import hashlib
import json
import subprocess
import sysconfig
import zipfile
from pathlib import Path

# Other projects have the name gpurun on PyPI.
NAME = "gpurun_hpc"


def _cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    _cargo("build", "--release", "--locked")
    workspace = json.loads(_cargo("metadata", "--no-deps", "--format-version=1"))
    package, built = workspace["packages"][0], Path(workspace["target_directory"], "release")
    stem, tag = f"{NAME}-{package['version']}", "py3-none-" + sysconfig.get_platform().replace("-", "_")
    command = (built / "gpurun").read_bytes()
    metadata = (
        f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {package['version']}\nSummary: {package['description']}\n"
        f"License: {package['license']}\nRequires-Python: >=3.8\n"
    )
    # The library starts the command beside it as its helper, whatever is on PATH.
    programs = {f"{stem}.data/scripts/gpurun": command, "gpurun/gpurun": command}
    module, version = Path("src/api/python/gpurun").glob("*.*"), package["version"].encode()
    files = {
        **programs,
        "gpurun/libgpurun.so.1": (built / "libgpurun.so").read_bytes(),
        **{f"gpurun/{path.name}": path.read_bytes().replace(b"@VERSION@", version) for path in module},
        **{f"{stem}.dist-info/{path.name}": path.read_bytes() for path in Path().glob("LICENSE-*")},
        f"{stem}.dist-info/METADATA": metadata.encode(),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nGenerator: gpurun\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = ("".join(_record(name, content) for name, content in files.items()) + f"{record},,\n").encode()

    wheel = f"{stem}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name in programs else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel
