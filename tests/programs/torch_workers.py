"""Prints this process's device, and those of its DataLoader's workers: torch_workers.py START_METHOD"""

import os
import sys

import gpurun
import torch


class Devices(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 2

    def __getitem__(self, _: int) -> int:
        return gpurun.device()


if __name__ == "__main__":
    device = gpurun.device()
    loader = torch.utils.data.DataLoader(Devices(), batch_size=None, num_workers=2, multiprocessing_context=sys.argv[1])
    os.write(1, f"{os.getenv('LOCAL_RANK', '-')} {device} {list(loader)}\n".encode())
