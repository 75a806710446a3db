"""Prints what asking.py would for each worker of a pool: pool.py KIND COUNT PARENT WORKER

KIND is a start method of multiprocessing, "futures", "subprocess", "data-loader" or "asking-server".
PARENT and WORKER are the options of attach, as JSON; with null, the parent does not ask.
One worker asks after another.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gpurun
from asking import ask

shared: dict[str, Any] = {}


def start(lock: Any, barrier: Any, name: str | None = None) -> None:
    shared.update(lock=lock, barrier=barrier)
    if name:
        Path("/proc/self/comm").write_text(name)


def work(options: dict[str, Any]) -> str:
    with shared["lock"]:
        answer = ask(options)
    shared["barrier"].wait(60)
    return answer


def run_programs(count: int, options: dict[str, Any]) -> list[str]:
    code = f"import asking; print(asking.ask({options}), flush=True); input()"
    children, answers = [], []
    for _ in range(count):
        child = subprocess.Popen(
            [sys.executable, "-c", code], cwd=sys.path[0], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        answers.append(child.stdout.readline().strip())
        children.append(child)
    for child in children:
        child.communicate("\n")
    return answers


def run(kind: str, count: int, options: dict[str, Any]) -> list[str]:
    if kind == "subprocess":
        return run_programs(count, options)
    method = {"futures": "spawn", "data-loader": "fork", "asking-server": "forkserver"}.get(kind, kind)
    context = multiprocessing.get_context(method)
    if kind == "asking-server":
        os.environ["PYTHONPATH"] += f":{sys.path[0]}"
        context.set_forkserver_preload(["asks_on_import"])
    arguments = (context.Lock(), context.Barrier(count), "pt_data_worker" if kind == "data-loader" else None)
    if kind == "futures":
        with ProcessPoolExecutor(count, context, start, arguments) as executor:
            return list(executor.map(work, [options] * count))
    with context.Pool(count, start, arguments) as pool:
        return pool.map(work, [options] * count, chunksize=1)


if __name__ == "__main__":
    parent, worker = map(json.loads, sys.argv[3:])
    before = None if parent is None else gpurun.attach(**parent)
    sys.stdout.write("".join(f"{line}\n" for line in run(sys.argv[1], int(sys.argv[2]), worker)))
    assert before is None or before == gpurun.attach()
