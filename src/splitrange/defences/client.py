"""An honest client's hooks for changing what its update gives away."""

from pkgutil import resolve_name
from typing import NamedTuple

from torch import Tensor, nn

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.encryption.encoding import Encoding, Update
from splitrange.inversion.evidence import Evidence
from splitrange.settings.schema import ClientDefenceSettings


class Step(NamedTuple):
    """`number` counts from 0 in each round. The gradients are in the parameters' `.grad`."""

    number: int
    half: nn.Module
    images: Tensor

    def weights_and_gradients(self) -> list[tuple[Tensor, Tensor]]:
        return [(it.detach(), it.grad) for it in self.half.parameters() if it.grad is not None]


class ClientDefence:
    """Both hooks work in place. Torch's own random numbers are seeded for the client and the step."""

    def __init__(self, options: ClientDefenceSettings) -> None:
        self.options = options

    def on_gradients(self, step: Step) -> None:
        """Called before the optimiser's step."""

    def on_update(self, update: Update, encoding: Encoding) -> None:
        """Called before the update is masked and encrypted."""

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        """Corrects the evidence for this defence, as an attacker who has read its code would. It sees no client."""


def client_defences(options: ClientDefenceSettings) -> list[ClientDefence]:
    return [resolve_name(CLIENT_DEFENCES[name])(options) for name in options.client]
