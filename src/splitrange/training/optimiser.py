"""The optimiser and the loss that both halves and the surrogate use."""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from splitrange.settings.schema import TrainSettings


def optimiser_for(module: nn.Module, train: TrainSettings) -> Optimizer:
    weights, lr, decay = module.parameters(), train.first_lr, train.weight_decay
    if train.optimiser == "sgd":
        return torch.optim.SGD(weights, lr, train.momentum, weight_decay=decay, fused=True)
    adam = torch.optim.AdamW if train.optimiser == "adamw" else torch.optim.Adam
    return adam(weights, lr, (train.momentum, 0.999), weight_decay=decay, fused=True)


def set_lr(optimiser: Optimizer, lr: float) -> None:
    optimiser.param_groups[0]["lr"] = lr


def step_and_clear(optimiser: Optimizer) -> None:
    optimiser.step()
    optimiser.zero_grad()


def class_weights(train: TrainSettings, device: torch.device) -> Tensor | None:
    """For `cross_entropy`. By the time that a party is told them, they are numbers or `none`."""
    return None if isinstance(train.class_weights, str) else torch.tensor(train.class_weights, device=device)
