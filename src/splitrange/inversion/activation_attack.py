"""What the split server's attack on activations is given, and what it must hand the referee."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from splitrange.catalogue import Needs
from splitrange.compute import Compute
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.settings.section import Section

#: The label of a proxy image that has none.
UNLABELLED = -1


@dataclass(frozen=True)
class ServerKnowledge:
    """A server gets `half`, with its defences' layers, by posing as a client. `proxy` are no client's images."""

    half: nn.Module
    proxy: Images
    statistics: PixelStatistics
    compute: Compute


class Decoded(NamedTuple):
    """Pixels, (count, channels, size, size): a plain attempt's, and those of the best one.

    `still_gaining` is the decibels that the second half of the training added, on proxy images held back from it.
    """

    naive: Tensor
    adaptive: Tensor
    still_gaining: Tensor


class ActivationAttack(ABC):
    """Torch's own random numbers are seeded. `on_progress` takes the share of the work that is done."""

    needs = Needs(activations=True)
    Options: ClassVar[type[Section]]

    def __init_subclass__(cls) -> None:
        # One that states other needs must still be given activations, and not updates.
        cls.needs = cls.needs._replace(activations=True)

    def __init__(self, options: Any, knowledge: ServerKnowledge, on_progress: Callable[[float], None]) -> None:
        self.options = options
        self.knowledge = knowledge
        self.on_progress = on_progress

    @abstractmethod
    def decode(self, activations: Tensor, labels: Tensor) -> Decoded:
        """Of what clients sent: (count, ...) and (count,)."""
