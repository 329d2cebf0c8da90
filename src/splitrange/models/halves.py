"""Building a model and cutting it in two."""

import math
from collections import OrderedDict
from copy import deepcopy
from functools import lru_cache
from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrange.catalogue import MODELS
from splitrange.models import own
from splitrange.models.defence_layers import Expander
from splitrange.models.outputs import give_logits
from splitrange.models.spec import ModelSpec, WireFormat
from splitrange.models.tracing import Trace, keep_plain_layout
from splitrange.settings.plugins import MODEL_NAME

State = dict[str, Tensor]

# The child of a client half that holds the layers of its defences.
DEFENCE_LAYERS = "activation_defence"
# The child of a server half that undoes a defence's change of shape.
EXPANDER = f"{DEFENCE_LAYERS}_expander"


class Halves(NamedTuple):
    """Layers keep their names in the whole model, so the two state dicts merge into the whole model's."""

    client: nn.Module
    server: nn.Module


class AddedLayers(nn.ModuleList):
    """A child that is added to a half, whose own weights thus keep their names. A hook of the half runs it."""

    def forward(self, input: Tensor) -> Tensor:
        """For a half that calls each of its children, as a `Sequential` does."""
        return input


def build_model(spec: ModelSpec) -> nn.Module:
    """Untrained, even if a user's function loads weights: any party may call this."""
    if not spec.is_built_in:
        return give_logits(own.untrained(spec.name, spec.classes), spec.outputs, spec.classes)
    layers = resolve_name(MODELS[spec.name].builder)(spec)
    return nn.Sequential(OrderedDict((f"layer{number}", layer) for number, layer in enumerate(layers, 1)))


def cut_in_two(model: nn.Module, spec: ModelSpec) -> Halves:
    if isinstance(spec.cut, str):
        halves = Halves(*Trace(model, spec.cut.rpartition(".")[0]).cut(spec.cut))
    elif spec.is_built_in and isinstance(model, nn.Sequential):
        halves = Halves(model[: spec.cut], model[spec.cut :])
    else:
        halves = Halves(model, nn.Sequential())
    if spec.wire and spec.expanded_shape:
        halves.server.add_module(EXPANDER, AddedLayers([Expander(math.prod(spec.wire.shape), spec.expanded_shape)]))
        halves.server.register_forward_pre_hook(_expand)
    for half in () if spec.channels_last else halves:
        keep_plain_layout(half)
    for half in () if spec.is_built_in else halves:
        vars(half)[MODEL_NAME] = spec.name
    return halves


def _expand(server: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    expanded: Tensor = server.get_submodule(f"{EXPANDER}.0")(*inputs)
    return expanded


def without_defences(state: State) -> State:
    return {name: it for name, it in state.items() if not name.startswith(DEFENCE_LAYERS)}


def build_halves(spec: ModelSpec) -> Halves:
    return cut_in_two(build_model(spec), spec)


def meta_halves(spec: ModelSpec) -> Halves:
    """The halves with shapes but no values. Callers may share them, and must not change them."""
    if not spec.is_built_in:  # a user's code may need real values while it builds
        return Halves(*(half.to("meta") for half in build_halves(spec)))
    return _built_in_meta_halves(spec)


@lru_cache(4)
def _built_in_meta_halves(spec: ModelSpec) -> Halves:
    with torch.device("meta"):
        return build_halves(spec)


def blank_client_half(spec: ModelSpec, device: torch.device) -> nn.Module:
    """To load a state into. A user's may have constants that are in no state."""
    return deepcopy(meta_halves(spec).client).to_empty(device=device) if spec.is_built_in else build_halves(spec).client


def wire_format(spec: ModelSpec) -> WireFormat:
    return spec.wire or WireFormat(shape=cut_shape(spec))


def activation_shape(spec: ModelSpec) -> tuple[int, ...]:
    """The shape of what is sent for one image."""
    return wire_format(spec).shape


def cut_shape(spec: ModelSpec) -> tuple[int, ...]:
    """The shape of one image's activation before any defence."""
    return _cut_shape(spec.undefended(), None if spec.is_built_in else own.builder_of(spec.name))


@lru_cache(4)
def _cut_shape(spec: ModelSpec, version: object) -> tuple[int, ...]:
    with torch.random.fork_rng([]):
        return tuple(_tried(spec, 2, is_training=False).shape[1:])


def trains_on_one_image(spec: ModelSpec) -> bool:
    """Batch norm refuses a batch with one value a channel."""
    try:
        _tried(spec, 1, is_training=True)
    except ValueError:
        return False
    return True


@torch.no_grad()
def _tried(spec: ModelSpec, images: int, *, is_training: bool) -> Tensor:
    # Not on the meta device, where a forward pass imports torch's compiler.
    half = blank_client_half(spec, torch.device("cpu"))
    output: Tensor = half.train(is_training)(torch.zeros(images, spec.channels, spec.size, spec.size))
    return output


def saved_buffers(module: nn.Module) -> State:
    """Without the constants, which are in no state."""
    saved = module.state_dict(keep_vars=True)
    return {name: buffer for name, buffer in module.named_buffers() if name in saved}


def snapshot(module: nn.Module) -> State:
    """A copy of the weights and buffers on the CPU, in the ordinary memory layout."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }
