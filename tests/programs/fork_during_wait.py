"""While a thread waits for a GPU that never has room: forks, releases, and interrupts a second call."""

import os
import signal
import threading
import time

import gpurun

threading.Thread(target=lambda: gpurun.attach(gpu_mem="50G", wait_for_gpu="1h"), daemon=True).start()
while not os.path.exists(os.environ["GPURUN_STATE_DIR"]):
    time.sleep(0.01)
time.sleep(0.1)

child = os.fork()
if child == 0:
    signal.alarm(30)
    print("child", gpurun.device() >= 0, flush=True)
    os._exit(0)
os.waitpid(child, 0)

try:
    gpurun.release()
except gpurun.Error as error:
    print(error)

signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    gpurun.attach()
except KeyboardInterrupt:
    print("interrupted", flush=True)
os._exit(0)
