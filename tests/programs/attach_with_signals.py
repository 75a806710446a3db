"""Waits in attach through a signal whose handler returns, until one comes whose handler raises."""

import os
import signal
import threading

import gpurun

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, lambda *_: print("noted"))
for delay, number in (1, signal.SIGUSR1), (2, signal.SIGINT):
    threading.Timer(delay, os.kill, (os.getpid(), number)).start()
try:
    gpurun.attach(gpu_mem="50G", wait_for_gpu="1h", meet_timeout="1h")
except KeyboardInterrupt:
    print("interrupted", gpurun.attach(meet_timeout=0.1).device >= 0)
