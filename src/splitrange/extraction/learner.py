"""Training a surrogate of the server half on labels."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.optimisers import optimiser_for


class SurrogateLearner:
    """Uses the target's architecture and optimiser, from initial weights of its own."""

    def __init__(self, knowledge: AttackerKnowledge, model: nn.Module | None = None) -> None:
        """`model` is trained in place of a new server half."""
        self._compute = knowledge.compute
        self._lr_factor = knowledge.lr_factor
        self._surrogate = knowledge.new_server_half() if model is None else model
        self._optimiser = optimiser_for(self._surrogate, knowledge.train)
        self._has_learned = False

    @property
    def surrogate(self) -> nn.Module | None:
        return self._surrogate if self._has_learned else None

    def step(self, activation: Tensor, labels: Tensor, lr: float) -> None:
        """`labels` may be soft, as (count, classes)."""
        with self._compute.autocast():
            loss = cross_entropy(self._surrogate(activation.detach()).float(), labels)
        loss.backward()
        self._optimiser.lr = self._lr_factor * lr
        self._optimiser.step_and_clear()
        self._has_learned = True

    def fit(self, client_half: nn.Module, draw: Callable[[], Batch], rates: Iterator[float]) -> None:
        """Behind a client half that no longer changes: a step for each of the learning `rates`."""
        for lr in rates:
            with torch.no_grad(), self._compute.autocast():
                batch = draw()
                activation = client_half(batch.images)
            self.step(activation, batch.labels, lr)


def falling(lr: float, steps: int) -> Iterator[float]:
    return (lr * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps))
