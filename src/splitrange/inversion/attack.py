"""What an inversion attack is given, and what it must hand the referee."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from splitrange.catalogue import Needs
from splitrange.compute import Compute
from splitrange.data.batches import Standardiser
from splitrange.evidence import Evidence
from splitrange.models.spec import ModelSpec
from splitrange.settings.section import Section

# The deviation within a typical photograph, over that of a whole data set.
USUAL_CONTRAST = 0.8


@dataclass(frozen=True)
class AggregatorKnowledge:
    """`half` is the averaged client half. `average_image` is of other images than the attacked ones, as an input."""

    spec: ModelSpec
    half: nn.Module
    standardiser: Standardiser
    average_image: Tensor
    compute: Compute
    #: The images behind each piece of evidence: one update's, or all of those in an average.
    batch_size: int = 1
    #: Whether the victim's batch norm used its running statistics.
    frozen_batch_norm: bool = False


class Reconstruction(NamedTuple):
    """`images` is (updates, batch, channels, size, size), as inputs; `labels` is (updates, batch), -1 if unknown."""

    images: Tensor
    labels: Tensor
    #: For each update, whether the attack found that its method does not apply, and gave the blind guess.
    declined: Tensor | None = None


class InversionAttack(ABC):
    """An adaptive attacker's evidence takes the mask and the defences into account. A naive one's does not."""

    needs = Needs()
    Options: ClassVar[type[Section]]

    def __init__(self, options: Any, knowledge: AggregatorKnowledge, *, adaptive: bool, seed: int):
        self.options = options
        self.knowledge = knowledge
        self.adaptive = adaptive
        self.seed = seed

    @abstractmethod
    def reconstruct(self, evidence: Sequence[Evidence], on_progress: Callable[[float], None]) -> Reconstruction:
        """Each update's evidence tells something. `on_progress` takes the share of the work that is done."""
