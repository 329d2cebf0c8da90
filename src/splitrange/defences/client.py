"""An honest client's hooks for changing what its update gives away."""

from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from splitrange.catalogue import CLIENT_DEFENCE, Needs
from splitrange.checkpoint import Stateful
from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.encryption.encoding import Encoding, Update
from splitrange.evidence import Evidence
from splitrange.models.halves import Halves
from splitrange.models.spec import ModelSpec, WireFormat
from splitrange.settings.plugins import build
from splitrange.settings.schema import ClientDefenceSettings, TrainSettings
from splitrange.settings.section import Section


class Step(NamedTuple):
    """`number` counts from 0 in each round."""

    number: int
    lr: float
    half: nn.Module
    images: Tensor
    labels: Tensor
    train: TrainSettings = TrainSettings()

    def weights_and_gradients(self) -> list[tuple[Tensor, Tensor]]:
        return [(it.detach(), it.grad) for it in self.half.parameters() if it.grad is not None]


class Guarantee(NamedTuple):
    """Of differential privacy."""

    epsilon: float
    delta: float


class ClientDefence(Stateful):
    """The hooks are called in this order. Torch's own random numbers are seeded for the client and the step."""

    needs = Needs()
    Options: ClassVar[type[Section]]

    def __init__(self, options: Any, spec: ModelSpec) -> None:
        self.options = options
        self.spec = spec

    def activation_layer(self, shape: tuple[int, ...]) -> nn.Module | None:
        """A new last layer for the client half, which takes activations of that `shape`, and trains with the half."""
        return None

    def wire_format(self, shape: tuple[int, ...]) -> WireFormat:
        """What that layer gives. If it has another shape, the server half starts with a layer that undoes that."""
        return WireFormat(shape=shape)

    def fit(self, target: Halves, images: BatchStream, compute: Compute) -> None:
        """Fits its layers into a model that is trained already, before any round. It leaves the other weights alone."""

    def on_activation(self, activation: Tensor) -> Tensor:
        """Gives what is sent in the activation's place. This too is a layer of the client half, which all run."""
        return activation

    def loss(self, step: Step, activation: Tensor) -> Tensor | None:
        """A loss of the client's own, on the activation or the weights, that is added to the server's."""
        return None

    def on_gradients(self, step: Step) -> None:
        """Changes the parameters' `.grad` in place, before the optimiser's step."""

    def on_update(self, update: Update, encoding: Encoding) -> None:
        """Changes the update in place, before it is masked and encrypted."""

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        """Corrects the evidence for this defence, as an attacker who has read its code would. It sees no client."""

    def guarantee(self, uploads: int) -> Guarantee | None:
        """For a client's data, after that many of its updates. Asked only if `needs.states_epsilon`."""
        return None


def client_defences(options: ClientDefenceSettings, spec: ModelSpec) -> list[ClientDefence]:
    return [build(CLIENT_DEFENCE, name, options, spec) for name in options.client]
