"""Attaches five times, and prints each time the GPU, or whether the error names a command-line option."""

import gpurun

for options in (
    {"gpu_mem": "lots"},
    {"gpu_mem": "900G"},
    {"gpu_ids": [7]},
    {"gpu_ids": [1, 3]},
    {"gpu_ids": range(4)},
):
    try:
        outcome = gpurun.attach(**options).gpu
    except gpurun.Error as error:
        outcome = "--" in str(error)
    print(outcome, end=" ")
