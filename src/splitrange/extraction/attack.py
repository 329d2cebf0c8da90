"""What an extraction attack is given, and what it must hand the referee."""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import TrainSettings
from splitrange.training.behaviour import Behaviour

PREVIEW_ROWS = 6


@dataclass(frozen=True)
class AttackerKnowledge:
    """The architecture and the training recipe, and the attacker's own images if it has any."""

    spec: ModelSpec
    train: TrainSettings
    samples: BatchStream | None
    compute: Compute
    seed: int


class ExtractionAttack(Behaviour):
    @abstractmethod
    def surrogate(self) -> nn.Module | None:
        """The stolen server half, or `None` while there is none to score."""

    def preview(self, classes: int) -> Tensor | None:
        """Generated inputs of the first `classes` classes, as (PREVIEW_ROWS, classes, channels, size, size)."""
        return None
