"""What an extraction attack is given, and what it must hand the referee."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from splitrange.catalogue import Needs
from splitrange.checkpoint import StateDict
from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.models.halves import State, build_halves
from splitrange.models.initialisation import initialise
from splitrange.models.spec import ModelSpec
from splitrange.seeds import derive_seed
from splitrange.settings.schema import TrainSettings
from splitrange.settings.section import Section
from splitrange.training.behaviour import Behaviour


@dataclass(frozen=True)
class AttackerKnowledge:
    """The architecture and the training recipe, any images of its own, and the `steps` that its budget pays for."""

    spec: ModelSpec
    train: TrainSettings
    samples: BatchStream | None
    auxiliary: BatchStream | None
    steps: int
    compute: Compute
    seed: int
    public_weights: State = field(default_factory=dict)
    lr_factor: float = 1

    def new_server_half(self) -> nn.Module:
        """From random or public weights, never the target's."""
        with self.compute.seeded(derive_seed(self.seed, "surrogate")):
            half = initialise(build_halves(self.spec).server, self.spec).requires_grad_()
        half.load_state_dict(self.public_weights, strict=False)
        return self.compute.place(half)

    def state_dict(self) -> StateDict:
        """Where its streams of images stand. The client saves this, so no attack needs to."""
        return {name: stream.state_dict() for name, stream in self._streams().items()}

    def load_state_dict(self, state: StateDict) -> None:
        for name, stream in self._streams().items():
            stream.load_state_dict(state[name])

    def _streams(self) -> dict[str, BatchStream]:
        return {name: it for name, it in (("samples", self.samples), ("auxiliary", self.auxiliary)) if it}


class ExtractionAttack(Behaviour):
    needs = Needs()
    Options: ClassVar[type[Section]]

    def __init__(self, options: Any, knowledge: AttackerKnowledge) -> None:
        self.options = options
        self.knowledge = knowledge

    @abstractmethod
    def surrogate(self) -> nn.Module | None:
        """The stolen server half, in the target's architecture, or `None` while there is none to score."""

    def preview(self, rows: int, classes: int) -> Tensor | None:
        """Generated inputs of the first `classes` classes, as (rows, classes, channels, size, size)."""
        return None


def hold_still(client_half: nn.Module) -> None:
    """The half then learns nothing, so its activations stay those of the half that the surrogate will stand behind."""
    client_half.requires_grad_(False)
    for layer in client_half.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 0
