"""Trains a small model with accelerate, and prints the same line as train_lightning.py."""

import os

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
torch.manual_seed(0)
inputs = torch.randn(64, 8)
# Each process starts from weights of its own.
torch.manual_seed(os.getpid())
layer = torch.nn.Linear(8, 1)
model, optimiser, batches = accelerator.prepare(
    layer, torch.optim.SGD(layer.parameters(), lr=0.1), torch.utils.data.DataLoader(inputs, batch_size=4)
)
for batch in batches:
    optimiser.zero_grad()
    accelerator.backward((model(batch) - batch.sum(dim=1, keepdim=True)).square().mean())
    optimiser.step()
result = f"steps {len(batches)} weights {layer.weight.sum().item():.8f}"
os.write(1, f"{accelerator.process_index} of {accelerator.num_processes} {result}\n".encode())
accelerator.end_training()
