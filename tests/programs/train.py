"""Trains a small model with PyTorch, and prints "RANK of SIZE loss LOSS".

Under torchrun the ranks train together. So do Slurm's tasks, which meet in the file that is the argument.
"""

import os
import sys

import torch
import torch.distributed as dist

if len(sys.argv) > 1:
    store = "file://" + os.path.abspath(sys.argv[1])
    dist.init_process_group("gloo", store, rank=int(os.environ["SLURM_PROCID"]), world_size=int(os.environ["SLURM_NTASKS"]))
elif "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

torch.manual_seed(0)
model = torch.nn.Linear(8, 1).double()
if size > 1:
    model = torch.nn.parallel.DistributedDataParallel(model)
inputs = torch.randn(size, 64, 8).double()[rank]
batches = torch.utils.data.DataLoader(inputs, batch_size=16, num_workers=1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in batches:
    optimiser.zero_grad()
    loss = (model(batch) - batch.sum(dim=1, keepdim=True)).square().mean()
    loss.backward()
    optimiser.step()
os.write(1, f"{rank} of {size} loss {loss.item():.8f}\n".encode())
if size > 1:
    dist.destroy_process_group()
