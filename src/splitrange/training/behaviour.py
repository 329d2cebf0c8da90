"""What decides a client's queries: an honest client's data, or an attack."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from splitrange.checkpoint import StateDict, Stateful
from splitrange.data.batches import Batch, BatchStream


class Turn(NamedTuple):
    """A client's part in a round. `number` counts from 1, and `client_half` has just taken the averaged weights."""

    number: int
    lr: float
    client_half: nn.Module


class Behaviour(Stateful, ABC):
    def begin_round(self, turn: Turn) -> None:
        """Called before the first step of each round in which this client trains."""

    @abstractmethod
    def next_query(self) -> Batch:
        """The batch to send through the client half."""

    def activate(self, query: Batch, client_half: nn.Module) -> Tensor:
        """What goes to the split server. It need not come from the client half, but must have that shape."""
        return client_half(query.images)  # type: ignore[no-any-return]

    @abstractmethod
    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        """Takes the reply, `None` if withheld. What this propagates back from `activation` trains the client half."""

    def learn_answer(self, query: Batch, activation: Tensor, probabilities: Tensor) -> None:
        """In place of `learn`, in inference mode. (count, classes); an answer that is a label has a single 1."""

    def end_round(self) -> None:
        """Called after the last step of each round in which this client takes part, before it is scored."""

    def finish(self, client_half: nn.Module) -> None:
        """Called once after the last round, with the final client half in evaluation mode."""


class Honest(Behaviour):
    def __init__(self, batches: BatchStream, batch_size: int) -> None:
        self._batches = batches
        self._batch_size = batch_size

    def next_query(self) -> Batch:
        return self._batches.draw(self._batch_size)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            activation.backward(gradient)

    def state_dict(self) -> StateDict:
        return {"batches": self._batches.state_dict()}

    def load_state_dict(self, state: StateDict) -> None:
        self._batches.load_state_dict(state["batches"])
