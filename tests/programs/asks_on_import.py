"""A module that asks as it is imported, as a fork server's main module may."""

import gpurun

gpurun.device()
