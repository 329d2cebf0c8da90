"""The split server's side of split training, on the `sync` schedule."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.compute import Compute
from splitrange.defences.reply import ReplyDefence, SeenBatch
from splitrange.errors import DivergedError
from splitrange.seeds import derive_seed
from splitrange.settings.schema import ServerSettings, TrainSettings
from splitrange.training.optimiser import Sgd, step_and_clear

# How far ahead of its turn a batch is answered. Each such batch holds a whole gradient of the server half.
_LOOKAHEAD = 8


class Answer(NamedTuple):
    gradient: Tensor | None
    loss: float


class _Contribution(NamedTuple):
    gradients: list[Tensor]
    buffers: list[Tensor]

    def add(self, other: "_Contribution") -> None:
        torch._foreach_add_(self.gradients + self.buffers, other.gradients + other.buffers)


class SyncTrainer:
    """Answers batches as they arrive, but adds them up in roster order, so that timing cannot change the result."""

    def __init__(
        self,
        half: nn.Module,
        defence: ReplyDefence,
        train: TrainSettings,
        server: ServerSettings,
        compute: Compute,
        seed: int,
    ) -> None:
        self.half = compute.place(half)
        self.defence = defence
        self._parameters = list(self.half.parameters())
        self._buffers = dict(self.half.named_buffers())
        self._optimiser = Sgd(self.half, train)
        self._sum_limit = server.sum_limit
        self._compute = compute
        self._seed = seed
        self._steps = 0
        self.begin_round([], train.lr)

    def begin_round(self, roster: Sequence[str], lr: float) -> None:
        self._roster = list(roster)
        self._optimiser.set_lr(lr)
        self._begin_step()

    def has_room_for(self, client: str) -> bool:
        return self._roster.index(client) < self._added + _LOOKAHEAD

    @property
    def step_is_full(self) -> bool:
        return self._added == len(self._roster)

    def answer(self, client: str, activation: Tensor, labels: Tensor) -> Answer:
        """The server half learns from every batch, also from one whose reply is withheld."""
        activation = self._compute.move(activation).detach().requires_grad_()
        labels = self._compute.move(labels)
        buffers = {name: buffer.clone() for name, buffer in self._buffers.items()}
        with self._compute.seeded(derive_seed(self._seed, self._steps, client)), self._compute.autocast():
            # Under bfloat16 the cast does nothing; under float32 it admits a client on other hardware.
            inputs = activation if self._compute.precision == "bfloat16" else activation.float()
            loss = cross_entropy(torch.func.functional_call(self.half, buffers, inputs).float(), labels)
        loss.backward()
        assert activation.grad is not None
        seen = SeenBatch(client, activation.detach(), labels, loss.item())
        if not (math.isfinite(seen.loss) and activation.grad.isfinite().all()):
            raise DivergedError("the loss or its gradient is not finite")
        self._waiting[client] = _Contribution(self._take_gradients(), list(buffers.values()))
        self._add_in_order()
        return Answer(self.defence.reply(seen, activation.grad), seen.loss)

    def end_step(self) -> None:
        assert self._total is not None
        # The paper sums five gradients. A plain sum of thirty is too long a step, and the model learns badly.
        if self._added > self._sum_limit:
            torch._foreach_mul_(self._total.gradients, self._sum_limit / self._added)
        for parameter, gradient in zip(self._parameters, self._total.gradients, strict=True):
            parameter.grad = gradient
        for buffer, total in zip(self._buffers.values(), self._total.buffers, strict=True):
            buffer.copy_(total / self._added if total.is_floating_point() else total // self._added)
        step_and_clear(self._optimiser)
        self.defence.end_step()
        self._steps += 1
        self._begin_step()

    def _begin_step(self) -> None:
        self._waiting: dict[str, _Contribution] = {}
        self._total: _Contribution | None = None
        self._added = 0

    def _take_gradients(self) -> list[Tensor]:
        # Through `.grad`, which has its parameter's memory layout: the fused optimiser relies on that.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        self._optimiser.zero_grad()
        return gradients

    def _add_in_order(self) -> None:
        while not self.step_is_full and self._roster[self._added] in self._waiting:
            contribution = self._waiting.pop(self._roster[self._added])
            if self._total is None:
                self._total = contribution
            else:
                self._total.add(contribution)
            self._added += 1
