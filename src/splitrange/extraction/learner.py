"""Training a surrogate of the server half on labels."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.optimisers import load_optimiser, optimiser_for, take_step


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
        take_step(self._optimiser, self._lr_factor * lr)
        self._has_learned = True

    def fit(self, client_half: nn.Module, draw: Callable[[], Batch], rates: Iterator[float]) -> None:
        """Behind a client half that no longer changes: a step for each of the learning `rates`."""
        for lr in rates:
            with torch.no_grad(), self._compute.autocast():
                batch = draw()
                activation = client_half(batch.images)
            self.step(activation, batch.labels, lr)

    def state_dict(self) -> StateDict:
        return {
            "surrogate": self._surrogate.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "has_learned": self._has_learned,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._surrogate.load_state_dict(state["surrogate"])
        load_optimiser(self._optimiser, state["optimiser"])
        self._has_learned = state["has_learned"]


def falling(lr: float, steps: int) -> Iterator[float]:
    return (lr * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps))
