"""The split server's hook for passing, altering or withholding replies."""

from typing import NamedTuple

from torch import Tensor

from splitrange.settings.schema import ReplyDefenceSettings


class SeenBatch(NamedTuple):
    """All that the split server knows of a batch. `client` is an id, which says nothing of a role."""

    client: str
    activation: Tensor
    labels: Tensor
    loss: float


class ReplyDefence:
    """Passes every reply. Batches of one step come in any order, and a defence must not depend on it."""

    #: The loss below which replies are being withheld, for a defence that has such a line.
    threshold = 0.0

    def __init__(self, options: ReplyDefenceSettings) -> None:
        self.options = options

    def reply(self, batch: SeenBatch, gradient: Tensor) -> Tensor | None:
        return gradient

    def end_step(self) -> None:
        """Called once every batch of a step has been answered."""
