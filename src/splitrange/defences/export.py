"""A run's defences of the activation, as files that plain PyTorch can use without this package."""

import json
from pathlib import Path

from safetensors.torch import save
from torch import nn

from splitrange.defences.activation import layers_of
from splitrange.models import defence_layers
from splitrange.models.halves import EXPANDER, Halves, snapshot
from splitrange.models.spec import ModelSpec


def exported(target: Halves, spec: ModelSpec) -> dict[str, bytes]:
    """By file name. Nothing if there is no such layer, or if one is a plug-in's, whose code is the user's own."""
    sides = {"client": [*layers_of(target.client)], "server": [*getattr(target.server, EXPANDER, ())]}
    if not sides["client"] or any(type(it).__module__ != defence_layers.__name__ for it in sides["client"]):
        return {}
    described = {side: [(type(it).__name__, it.arguments) for it in layers] for side, layers in sides.items()}
    cut = spec.cut if isinstance(spec.cut, str) else f"layer{spec.cut}"
    state = snapshot(nn.ModuleDict({side: nn.Sequential(*layers) for side, layers in sides.items()}))
    code = Path(defence_layers.__file__)
    weights = save(state, {"layers": json.dumps(described | {"cut": cut})})
    return {code.name: code.read_bytes(), f"{code.stem}.safetensors": weights}
