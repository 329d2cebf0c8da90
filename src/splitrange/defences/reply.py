"""The split server's hook for passing, altering or withholding replies."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from splitrange.catalogue import Needs
from splitrange.checkpoint import Stateful
from splitrange.models.spec import ModelSpec
from splitrange.settings.section import Section


class SeenBatch(NamedTuple):
    """All that the split server knows of a batch. `client` is an id, which says nothing of a role."""

    client: str
    activation: Tensor
    labels: Tensor
    loss: float


class ReplyDefence(Stateful):
    """Passes every reply. Batches of one step come in any order, and a defence must not depend on it."""

    needs = Needs()
    Options: ClassVar[type[Section]]

    #: The loss below which replies are being withheld, for a defence that has such a line.
    threshold = 0.0

    def __init__(self, options: Any, spec: ModelSpec) -> None:
        self.options = options
        self.spec = spec

    def begin_round(self, roster: Sequence[str]) -> None:
        """Called with the ids of the round's clients."""

    def admits(self, batch: SeenBatch) -> bool:
        """Called for every batch. One that is refused gets no reply, and the server half does not learn from it.

        A client is left out of a round's average if most of its batches were refused.
        """
        return True

    def reply(self, batch: SeenBatch, gradient: Tensor) -> Tensor | None:
        """What is sent for an admitted batch; `None` withholds it."""
        return gradient

    def end_step(self) -> None:
        """Called once every batch of a step has been answered."""
