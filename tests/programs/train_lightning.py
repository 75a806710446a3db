"""Trains a small model with Lightning, and prints "RANK of SIZE steps STEPS weights SUM".

Ranks that train one model take a share of the steps each, and end with the same weights.
"""

import os

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return (self.layer(batch) - batch.sum(dim=1, keepdim=True)).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
inputs = torch.randn(64, 8)
# Each process starts from weights of its own.
torch.manual_seed(os.getpid())
model = Model()
# On GPUs, Lightning counts the devices in the mask by itself. On the CPU it has to be told.
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")),
    num_nodes=int(os.environ.get("GROUP_WORLD_SIZE", "1")),
    max_epochs=1,
    barebones=True,
)
trainer.fit(model, torch.utils.data.DataLoader(inputs, batch_size=4))
result = f"steps {trainer.global_step} weights {model.layer.weight.sum().item():.8f}"
os.write(1, f"{trainer.global_rank} of {trainer.world_size} {result}\n".encode())
