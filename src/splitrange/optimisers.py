"""Torch's optimisers as a run's settings ask for them, and the class weights of its loss."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from splitrange.settings.schema import TrainSettings

_WARM_UP = 0.1


def optimiser_for(module: nn.Module, train: TrainSettings) -> Optimizer:
    weights = list(module.parameters())
    groups = [{"params": weights}]  # a group may be empty, as is that of a half with no weights
    lr, decay = train.first_lr, train.weight_decay
    if train.optimiser != "sgd":
        kind = AdamW if train.optimiser == "adamw" else Adam
        return kind(groups, lr, (train.momentum, 0.999), weight_decay=decay, fused=True)
    optimiser = SGD(groups, lr, train.momentum, weight_decay=decay, fused=True)
    _start_momentum(optimiser)
    return optimiser


def take_step(optimiser: Optimizer, lr: float | None = None) -> None:
    """Then clears the gradients. A weight that has none is left as it is, and so is its state."""
    for group in optimiser.param_groups if lr is not None else ():
        group["lr"] = lr
    optimiser.step()
    optimiser.zero_grad()


def warm_cosine(done: float) -> float:
    """The share of the highest learning rate, after that share of the steps."""
    return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def load_optimiser(optimiser: Optimizer, saved: dict[str, Any]) -> None:
    """Its options come from the settings, so that a checkpoint does not depend on which ones torch has."""
    optimiser.load_state_dict(optimiser.state_dict() | {"state": saved["state"]})
    _start_momentum(optimiser)


def class_weights(train: TrainSettings, device: torch.device) -> Tensor | None:
    """For `cross_entropy`. By the time that a party is told them, they are numbers or `none`."""
    return None if isinstance(train.class_weights, str) else torch.tensor(train.class_weights, device=device)


def _start_momentum(optimiser: Optimizer) -> None:
    """Fused SGD fails on a weight whose first gradient comes later than the others', as under stochastic depth."""
    for group in optimiser.param_groups:
        for weight in group["params"] if group.get("momentum") else ():
            if weight.requires_grad and weight not in optimiser.state:
                optimiser.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
