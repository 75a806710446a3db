"""Takes steps as in a notebook, and prints the state after each: attach_and_release.py STEP...

A step is "release", "cuda", which starts CUDA, or the options of attach as JSON.
"""

import json
import os
import subprocess
import sys
import threading
import warnings

import gpurun
from asking import cuda_uuids, listed


def state() -> str:
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", "unset")
    of_child = subprocess.check_output(["sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-unset}"], text=True)
    assert of_child == mask + "\n"
    cpus = os.sched_getaffinity(0)
    assert cpus == os.sched_getaffinity(bystander.native_id)
    status = json.loads(subprocess.check_output(["gpurun", "status", "--json"]))
    claimed = listed(index for index, gpu in enumerate(status["gpus"]) if gpu["claims"])
    return f"mask={mask} cpus={listed(sorted(cpus))} claimed={claimed}"


bystander = threading.Thread(target=threading.Event().wait, daemon=True)
bystander.start()
warnings.showwarning = lambda message, *_: print("warning:", message)
for step in sys.argv[1:]:
    try:
        if step == "release":
            gpurun.release()
            print(state())
        elif step == "cuda":
            print("cuda", listed(int(uuid[-4:], 16) for uuid in cuda_uuids()))
        else:
            print(f"devices={listed(gpurun.attach(**json.loads(step)).devices)}", state())
    except gpurun.Error as error:
        print("error:", error)
