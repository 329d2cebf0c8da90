"""The split server's side of split training, whatever the schedule."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.checkpoint import StateDict, state_of
from splitrange.compute import Compute
from splitrange.defences.reply import ReplyDefence, SeenBatch
from splitrange.errors import DivergedError
from splitrange.models.halves import State, saved_buffers
from splitrange.optimisers import class_weights
from splitrange.seeds import derive_seed
from splitrange.settings.schema import ServerSettings, TrainSettings


class Answer(NamedTuple):
    gradient: Tensor | None
    loss: float
    admitted: bool


class ServerConfig(NamedTuple):
    defence: ReplyDefence
    sends_replies: bool
    train: TrainSettings
    server: ServerSettings
    compute: Compute
    seed: int


class ServerTrainer:
    """Answers batches and learns nothing, as in a frozen round. Each schedule adds its way to learn."""

    #: Whether step k + 1 waits for every client's step k.
    keeps_step = True

    def __init__(self, half: nn.Module, config: ServerConfig) -> None:
        self.half = config.compute.place(half)
        self.config = config
        self._class_weights = class_weights(config.train, config.compute.device)
        self._steps = 0

    def begin_round(self, roster: Sequence[str], lr: float) -> None:
        self._roster, self._lr = list(roster), lr
        self._first_step, self._answered = self._steps, Counter[str]()
        self.config.defence.begin_round(self._roster)

    def has_room_for(self, client: str) -> bool:
        return True

    def forward_backward(self, client: str, activation: Tensor, labels: Tensor) -> Answer:
        """The server half learns from every admitted batch, also from one whose reply is withheld."""
        compute, defence, half = self.config.compute, self.config.defence, self._half_for(client)
        activation = compute.move(activation).detach().requires_grad_(self.config.sends_replies)
        labels = compute.move(labels)
        buffers = {name: buffer.clone() for name, buffer in saved_buffers(half).items()}
        step = self._first_step + self._answered[client]
        self._answered[client] += 1
        with compute.seeded(derive_seed(self.config.seed, step, client)):
            with compute.autocast():
                logits = torch.func.functional_call(half, buffers, self._as_input(activation))
                loss = cross_entropy(logits.float(), labels, self._class_weights)
            seen = SeenBatch(client, activation.detach(), labels, loss.item())
            # The others go on after such a batch, so it must leave no trace in the defence or in a gradient.
            if not math.isfinite(seen.loss):
                raise DivergedError("the loss is not finite")
            if (admitted := defence.admits(seen)) and (half.training or activation.requires_grad):
                loss.backward()
            gradient = activation.grad
            if gradient is not None and not gradient.isfinite().all():
                half.zero_grad()
                raise DivergedError("the gradient is not finite")
            self._learn(client, buffers if admitted else None)
            return Answer(None if gradient is None else defence.reply(seen, gradient), seen.loss, admitted)

    @torch.no_grad()
    def predict(self, activation: Tensor) -> Tensor:
        """Each class's probability, for a batch that came without labels."""
        with self.config.compute.autocast():
            logits: Tensor = self.half(self._as_input(self.config.compute.move(activation))).float()
        if not logits.isfinite().all():
            raise DivergedError("the answer is not finite")
        return logits.softmax(1)

    def _as_input(self, activation: Tensor) -> Tensor:
        """Under float32, the cast admits a client on other hardware."""
        return activation if self.config.compute.precision == "bfloat16" else activation.float()

    def dismiss(self, client: str) -> None:
        """No more batches will come from it in this round."""

    def end_step(self) -> None:
        with self.config.compute.seeded(derive_seed(self.config.seed, self._steps)):
            self.config.defence.end_step()
        self._steps += 1

    def end_round(self, kept_out: Sequence[str]) -> None:
        """`kept_out` are the clients that are left out of this round's average."""

    def state_dict(self) -> StateDict:
        return {"half": self.half.state_dict(), "steps": self._steps, "defence": state_of(self.config.defence)}

    def load_state_dict(self, state: StateDict) -> None:
        self.half.load_state_dict(state["half"])
        self._steps = state["steps"]
        self.config.defence.load_state_dict(state["defence"])

    def _half_for(self, client: str) -> nn.Module:
        return self.half

    def _learn(self, client: str, buffers: State | None) -> None:
        """Takes the gradients in `.grad`, and the buffers as the batch left them. A refused batch has neither."""
        self.half.zero_grad()
