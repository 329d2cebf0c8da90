"""The optimiser that both halves and the surrogate use."""

import torch
from torch import nn

from splitrange.settings.schema import TrainSettings


class Sgd(torch.optim.SGD):
    def __init__(self, module: nn.Module, train: TrainSettings) -> None:
        super().__init__(module.parameters(), train.lr, train.momentum, weight_decay=train.weight_decay, fused=True)

    def set_lr(self, lr: float) -> None:
        self.param_groups[0]["lr"] = lr


def step_and_clear(optimiser: torch.optim.Optimizer) -> None:
    optimiser.step()
    optimiser.zero_grad()
