#!/usr/bin/python3 -S
"""A stand-in for nvidia-cuda-mps-server, which mps_control.py starts.

It fails as the real one does without a GPU, and as NVIDIA's guides say: with too few descriptors,
or with a MIG slice beside another GPU. It leaves out GPUs from before Volta if it has newer ones.
STANDIN_MPS makes it find "no-gpu", be "stuck" at its start, or be "slow" to end.
"""

import json
import os
import resource
import signal
import sys
import time

BEHAVIOUR = os.environ.get("STANDIN_MPS")
MACHINE = os.environ["STANDIN_MACHINE"]


def log(text):
    print(f"[{time.strftime('%F %T')}.000 Other {os.getpid()}] {text}", flush=True)


def fail(reason):
    log(f"Driver initialization failed with: {reason}")
    log(f"Failed to start : {reason}")
    sys.exit(1)


def served():
    """The entries of its mask, each with its GPU."""
    of_host = f"{MACHINE}.{os.uname().nodename}"
    with open(of_host if os.path.exists(of_host) else MACHINE) as file:
        cards = json.load(file)["gpus"]
    named = {str(index): card for index, card in enumerate(cards)}
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(named))
    named.update({gpu["uuid"]: gpu for card in cards for gpu in [card, *card["slices"]]})
    gpus = {entry: named[entry] for entry in mask.split(",") if entry in named}
    return {entry: gpu for entry, gpu in gpus.items() if gpu["capability"][0] >= 7} or gpus


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
log("Startup")
gpus = served()
if not gpus or BEHAVIOUR == "no-gpu":
    fail("no CUDA-capable device is detected")
if len(gpus) > 1 and any(entry.startswith("MIG-") for entry in gpus):
    fail("operation not supported")
if len(gpus) > 1 and resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 4161 * len(gpus) + 64:
    fail("OS call failed or operation not supported on this OS")
if BEHAVIOUR != "stuck":
    os.write(0, f"mask={','.join(gpus)}".encode())
signal.sigtimedwait([signal.SIGTERM], 900)
if BEHAVIOUR == "slow":
    time.sleep(4)
    with open(MACHINE + ".log", "a") as file:
        file.write("mps-server-ended\n")
