"""One of two MPICH ranks, of which rank 1 attaches only after rank 0 has its place."""

import os
import time
from pathlib import Path

import gpurun

while os.environ["PMI_RANK"] == "1" and not os.path.exists("0"):
    time.sleep(0.05)
place = gpurun.attach(meet_timeout=0.5)
os.write(1, f"{place.rank} {place.gpu} {place.cpus}\n".encode())
Path(str(place.rank)).touch()
while not os.path.exists("1"):
    time.sleep(0.05)
