"""Starts ranks as torchrun does, from a process with no rank variables itself: fake_torchrun.py RANKS COMMAND..."""

import os
import subprocess
import sys

size, command = sys.argv[1], sys.argv[2:]
job = dict(os.environ, TORCHELASTIC_RUN_ID="none", WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
ranks = [subprocess.Popen(command, env=dict(job, RANK=str(r), LOCAL_RANK=str(r))) for r in range(int(size))]
sys.exit(max(rank.wait() for rank in ranks))
