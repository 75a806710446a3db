# Prints a line for each SIGUSR1 that arrives in the 2 seconds after it has made the file "ready".
import os
import signal
import time
from pathlib import Path

signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"got it\n"))
Path("ready").touch()
time.sleep(2)
