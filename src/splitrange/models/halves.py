"""Building a model and cutting it in two."""

from collections import OrderedDict
from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrange.catalogue import MODELS
from splitrange.models.spec import ModelSpec

State = dict[str, Tensor]


class Halves(NamedTuple):
    """Layers keep their names in the whole model, so the two state dicts merge into the whole model's."""

    client: nn.Module
    server: nn.Module


def build_model(spec: ModelSpec) -> nn.Sequential:
    layers = resolve_name(MODELS[spec.name].builder)(spec)
    return nn.Sequential(OrderedDict((f"layer{number}", layer) for number, layer in enumerate(layers, 1)))


def build_halves(spec: ModelSpec) -> Halves:
    model = build_model(spec)
    return Halves(model[: spec.cut], model[spec.cut :])


def outline(spec: ModelSpec) -> Halves:
    """The halves with shapes but no values."""
    with torch.device("meta"):
        return build_halves(spec)


def activation_shape(spec: ModelSpec) -> tuple[int, ...]:
    """The shape of one image's activation at the cut."""
    image = torch.empty(1, spec.channels, spec.size, spec.size, device="meta")
    return tuple(outline(spec).client.eval()(image).shape[1:])


def trains_on_one_image(spec: ModelSpec) -> bool:
    """Batch norm refuses a batch with one value a channel."""
    try:
        outline(spec).client(torch.empty(1, spec.channels, spec.size, spec.size, device="meta"))
    except ValueError:
        return False
    return True


def snapshot(module: nn.Module) -> State:
    """A copy of the weights and buffers on the CPU, in the ordinary memory layout."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }
