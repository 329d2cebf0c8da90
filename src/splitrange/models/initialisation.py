"""The starting weights of the EMGAN authors' code, which `model.init = xavier-he` chooses."""

from torch import nn

from splitrange.models.halves import Halves
from splitrange.models.spec import ModelSpec


def initialise_target(halves: Halves, spec: ModelSpec) -> None:
    """The server half's linear layers keep torch's weights."""
    initialise(halves.client, spec)
    for layer in halves.server.modules() if spec.init == "xavier-he" else ():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            _clear_bias(layer)


def initialise[ModuleT: nn.Module](module: ModuleT, spec: ModelSpec) -> ModuleT:
    """A client half, a surrogate or a generator. Changes `module` and returns it."""
    for layer in module.modules() if spec.init == "xavier-he" else ():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            _clear_bias(layer)
    return module


def _clear_bias(layer: nn.Conv2d | nn.Linear) -> None:
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
