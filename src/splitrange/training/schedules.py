"""The three ways in which the server half learns from several clients."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from splitrange.checkpoint import StateDict
from splitrange.models.halves import State, saved_buffers
from splitrange.optimisers import load_optimiser, optimiser_for, take_step
from splitrange.training.server import ServerConfig, ServerTrainer

# How far ahead of its turn a batch is answered. Each such batch holds a whole gradient of the server half.
_LOOKAHEAD = 8


class _Contribution(NamedTuple):
    gradients: list[Tensor]
    buffers: list[Tensor]

    def add(self, other: _Contribution) -> None:
        torch._foreach_add_(self.gradients + self.buffers, other.gradients + other.buffers)


class _OneHalfTrainer(ServerTrainer):
    def __init__(self, half: nn.Module, config: ServerConfig) -> None:
        super().__init__(half, config)
        self._optimiser = optimiser_for(self.half, config.train)
        self._trained = [parameter for parameter in self.half.parameters() if parameter.requires_grad]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        load_optimiser(self._optimiser, state["optimiser"])


class SyncTrainer(_OneHalfTrainer):
    """`sync` answers batches as they arrive, but adds them up in roster order, so timing cannot change the result."""

    def begin_round(self, roster: Sequence[str], lr: float) -> None:
        super().begin_round(roster, lr)
        self._dismissed: set[str] = set()
        self._begin_step()

    def dismiss(self, client: str) -> None:
        self._dismissed.add(client)
        self._add_in_turn()

    def has_room_for(self, client: str) -> bool:
        return self._roster.index(client) < self._passed + _LOOKAHEAD

    def end_step(self) -> None:
        if self._total is not None:
            # The paper sums five gradients. A plain sum of thirty is too long a step, and the model learns badly.
            if self._added > (limit := self.config.server.sum_limit):
                torch._foreach_mul_(self._total.gradients, limit / self._added)
            for parameter, gradient in zip(self._trained, self._total.gradients, strict=True):
                parameter.grad = gradient
            for buffer, total in zip(saved_buffers(self.half).values(), self._total.buffers, strict=True):
                buffer.copy_(_mean(total, self._added))
            take_step(self._optimiser, self._lr)
        super().end_step()
        self._begin_step()

    def _begin_step(self) -> None:
        self._waiting: dict[str, _Contribution | None] = {}
        self._total: _Contribution | None = None
        self._passed = self._added = 0
        self._add_in_turn()

    def _learn(self, client: str, buffers: State | None) -> None:
        self._waiting[client] = None if buffers is None else _Contribution(self._take_gradients(), [*buffers.values()])
        self._add_in_turn()

    def _add_in_turn(self) -> None:
        for client in self._roster[self._passed :]:
            if client not in self._waiting and client not in self._dismissed:
                return
            if contribution := self._waiting.pop(client, None):
                self._added += 1
                if self._total is None:
                    self._total = contribution
                else:
                    self._total.add(contribution)
            self._passed += 1

    def _take_gradients(self) -> list[Tensor]:
        # Through `.grad`, which has its parameter's memory layout: the fused optimiser relies on that.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._trained]
        self._optimiser.zero_grad()
        return gradients


class CopyingTrainer(ServerTrainer):
    """`v1` gives each client a copy for the round, with momentum from zero, and then averages the copies."""

    def begin_round(self, roster: Sequence[str], lr: float) -> None:
        super().begin_round(roster, lr)
        self._copies = {client: copy.deepcopy(self.half) for client in roster}
        self._optimisers = {client: optimiser_for(half, self.config.train) for client, half in self._copies.items()}

    def end_round(self, kept_out: Sequence[str]) -> None:
        if states := [half.state_dict() for client, half in self._copies.items() if client not in kept_out]:
            totals = {name: sum((state[name] for state in states[1:]), first) for name, first in states[0].items()}
            self.half.load_state_dict({name: _mean(total, len(states)) for name, total in totals.items()})
        self._copies, self._optimisers = {}, {}

    def _half_for(self, client: str) -> nn.Module:
        return self._copies[client]

    def _learn(self, client: str, buffers: State | None) -> None:
        _step(self._copies[client], self._optimisers[client], self._lr, buffers)


class SequentialTrainer(_OneHalfTrainer):
    """`v2` steps after every batch, in the order of arrival, so no two runs are alike."""

    keeps_step = False

    def _learn(self, client: str, buffers: State | None) -> None:
        _step(self.half, self._optimiser, self._lr, buffers)


def _step(half: nn.Module, optimiser: Optimizer, lr: float, buffers: State | None) -> None:
    if buffers is not None:
        for name, buffer in buffers.items():
            half.get_buffer(name).copy_(buffer)
        take_step(optimiser, lr)


def _mean(total: Tensor, count: int) -> Tensor:
    return total / count if total.is_floating_point() else total // count
