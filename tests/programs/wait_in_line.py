"""Waits for a GPU of its own, and notes each step in a file: wait_in_line.py NAME

It releases the GPU when the file NAME.release appears, and ends only with its standard input.
"""

import signal
import sys
import time
from pathlib import Path

import gpurun

name = sys.argv[1]
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    gpurun.attach(exclusive_gpu=True, wait_for_gpu=60)
    Path(name).write_text("placed")
    while not Path(f"{name}.release").exists():
        time.sleep(0.02)
    gpurun.release()
except KeyboardInterrupt:
    Path(name).write_text("interrupted")
sys.stdin.read()
