"""What the split server's attack on activations is given, and what it must hand the referee."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from splitrange.catalogue import Needs
from splitrange.compute import Compute
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.defences.activation import layers_of
from splitrange.settings.section import Section

#: The label of a proxy image that has none.
UNLABELLED = -1


@dataclass(frozen=True)
class ServerKnowledge:
    """A server gets `half`, with its defences' layers, by posing as a client. `proxy` are no client's images.

    `server` is its own half, if the clients sent no labels. Its answers then stand in for them.
    """

    half: nn.Module
    proxy: Images
    statistics: PixelStatistics
    compute: Compute
    server: nn.Module | None = None

    def activate(self, images: Tensor, labels: Tensor) -> Tensor:
        """What a client would send for these images."""
        are_sent = self.server is None and UNLABELLED not in labels
        with self.compute.autocast(), layers_of(self.half).told(labels if are_sent else None):
            activation: Tensor = self.half(images)
        return activation

    @torch.no_grad()
    def labels_seen(self, activations: Tensor, labels: Tensor) -> Tensor:
        """What the server would take for the labels of these activations, whose true ones are `labels`."""
        if self.server is None:
            return labels
        # A code has few distinct values, and the server half can be costly.
        is_code = activations.dim() == 2
        distinct, places = activations.unique(dim=0, return_inverse=True) if is_code else (activations, slice(None))
        with self.compute.autocast():
            answers: Tensor = self.server(distinct if len(distinct) > 1 else torch.cat([distinct] * 2)).argmax(1)
        return answers[: len(distinct)][places]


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
