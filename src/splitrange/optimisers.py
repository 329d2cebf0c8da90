"""The optimisers, and the loss that both halves and the surrogate use.

These call torch's own update rules. Its optimiser classes would import its compiler, which takes as long as torch does.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from splitrange.settings.schema import TrainSettings


class Optimiser(ABC):
    def __init__(self, weights: Iterable[Tensor], lr: float) -> None:
        self.lr = lr
        self._weights = list(weights)

    @torch.no_grad()
    def step_and_clear(self) -> None:
        """A weight with no gradient is left as it is, and so is its state."""
        if gradients := {place: it.grad for place, it in enumerate(self._weights) if it.grad is not None}:
            self._update(list(gradients), [self._weights[place] for place in gradients], list(gradients.values()))
        self.clear()

    def clear(self) -> None:
        for weight in self._weights:
            weight.grad = None

    @abstractmethod
    def _update(self, places: list[int], weights: list[Tensor], gradients: list[Tensor]) -> None: ...


class Sgd(Optimiser):
    def __init__(self, weights: Iterable[Tensor], lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__(weights, lr)
        self._options: dict[str, Any] = {"momentum": momentum, "weight_decay": weight_decay, "dampening": 0}
        self._momenta: dict[int, Tensor] = {}

    def _update(self, places: list[int], weights: list[Tensor], gradients: list[Tensor]) -> None:
        for place in set(places) - self._momenta.keys() if self._options["momentum"] else ():
            self._momenta[place] = torch.zeros_like(self._weights[place])
        momenta = [self._momenta.get(place) for place in places]
        sgd(weights, gradients, momenta, fused=True, lr=self.lr, nesterov=False, maximize=False, **self._options)


class Adam(Optimiser):
    """With `decoupled`, it is AdamW."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float = 0,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled: bool = False,
        fused: bool = True,
    ) -> None:
        super().__init__(weights, lr)
        self._options: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "eps": eps, "weight_decay": weight_decay}
        self._options |= {"decoupled_weight_decay": decoupled, "fused": fused, "amsgrad": False, "maximize": False}
        self._states: dict[int, list[Tensor]] = {}

    def _update(self, places: list[int], weights: list[Tensor], gradients: list[Tensor]) -> None:
        for place in set(places) - self._states.keys():
            weight = self._weights[place]
            count = torch.zeros((), device=weight.device if self._options["fused"] else "cpu")
            self._states[place] = [torch.zeros_like(weight), torch.zeros_like(weight), count]
        means, squares, counts = ([self._states[place][part] for place in places] for part in range(3))
        adam(weights, gradients, means, squares, [], counts, lr=self.lr, **self._options)


def optimiser_for(module: nn.Module, train: TrainSettings) -> Optimiser:
    weights, lr, decay = module.parameters(), train.first_lr, train.weight_decay
    if train.optimiser == "sgd":
        return Sgd(weights, lr, train.momentum, decay)
    return Adam(weights, lr, (train.momentum, 0.999), weight_decay=decay, decoupled=train.optimiser == "adamw")


def class_weights(train: TrainSettings, device: torch.device) -> Tensor | None:
    """For `cross_entropy`. By the time that a party is told them, they are numbers or `none`."""
    return None if isinstance(train.class_weights, str) else torch.tensor(train.class_weights, device=device)
