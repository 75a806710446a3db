# A Slurm rank that prints how many times it has got SIGUSR1 or SIGTERM.
import os
import signal
from pathlib import Path

wanted = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
Path("ready.{SLURM_JOB_ID}.{SLURM_PROCID}".format(**os.environ)).touch()
count = 0
while signal.sigtimedwait(wanted, 1.5 if count else 10):
    count += 1
os.write(1, b"%d\n" % count)
