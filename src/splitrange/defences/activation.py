"""What changes an activation is a part of the client half, so that one model is trained, scored, attacked and saved."""

import time
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.defences.activation_hook import HookLayer
from splitrange.defences.client import ClientDefence, client_defences
from splitrange.errors import RunError
from splitrange.models.halves import DEFENCE_LAYERS, Halves, activation_shape, blank_client_half, meta_halves
from splitrange.models.spec import ModelSpec
from splitrange.models.weights import initial_halves
from splitrange.settings.schema import ClientDefenceSettings

_CPU = Compute(torch.device("cpu"), "float32")


class DefenceLayers(nn.ModuleList):
    """A child of the client half, whose other weights thus keep their names. `defend` follows the half's own layers."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__(layers)
        self.is_on = True
        #: The gradient goes back as if the layers were not there.
        self.is_straight_through = False
        self.seconds = 0.0

    def forward(self, input: Tensor) -> Tensor:
        """For a half that calls each of its children, as a `Sequential` does."""
        return input

    def defend(self, activation: Tensor) -> Tensor:
        began, defended = time.process_time(), activation
        for layer in self if self.is_on else ():
            defended = layer(defended)
            if not isinstance(defended, Tensor) or defended.shape != activation.shape:
                raise RunError(
                    f"a defence of the activation must give a tensor of its shape, {tuple(activation.shape)}"
                )
        self.seconds += time.process_time() - began
        return defended.detach() + (activation - activation.detach()) if self.is_straight_through else defended


def add_defences(
    half: nn.Module, defences: Sequence[ClientDefence], spec: ModelSpec, compute: Compute = _CPU
) -> nn.Module:
    """Changes `half` and returns it. Without a defence of the activation, it stays as it is."""
    layers: list[nn.Module] = []
    for defence in filter(_changes_activation, defences):
        if (layer := defence.activation_layer(activation_shape(spec))) is not None:
            layers.append(layer)
        if _overrides(defence, "on_activation"):
            layers.append(HookLayer(defence, _example(spec, compute)))
    if layers:
        half.add_module(DEFENCE_LAYERS, DefenceLayers(layers))
        half.register_forward_hook(_defend)
    return half


def defended_half(spec: ModelSpec, defences: Sequence[ClientDefence], compute: Compute) -> nn.Module:
    """To load a state into."""
    return compute.place(add_defences(blank_client_half(spec, compute.device), defences, spec, compute))


def defended_meta_half(spec: ModelSpec, options: ClientDefenceSettings) -> nn.Module:
    """For the names and shapes of an update. Callers must not change it."""
    half, defences = meta_halves(spec).client, client_defences(options, spec)
    return add_defences(deepcopy(half), defences, spec) if any(map(_changes_activation, defences)) else half


def starting_halves(spec: ModelSpec, weights: str | None, options: ClientDefenceSettings) -> Halves:
    """The target before round 1."""
    return initial_halves(spec, weights, lambda half: add_defences(half, client_defences(options, spec), spec))


def layers_of(half: nn.Module) -> DefenceLayers:
    """Empty if the half has none."""
    return getattr(half, DEFENCE_LAYERS, None) or DefenceLayers([])


def tamper(half: nn.Module, spec: ModelSpec, compute: Compute) -> nn.Module:
    """As a thief would on its own machine: it drops what only adds noise, and gets round a gradient that is cut off."""
    if not (layers := layers_of(half)):
        return half
    example = _example(spec, compute).requires_grad_()
    with compute.seeded(0):
        for place, layer in enumerate(layers):
            if not layer.state_dict() and not torch.equal(layer(example.clone()), layer(example.clone())):
                layers[place] = nn.Identity()
        output = layers.defend(example.clone())
    gradient = torch.autograd.grad(output, example, example, allow_unused=True)[0] if output.requires_grad else None
    layers.is_straight_through = gradient is None or not gradient.any()
    return half


def require_shared_state(half: nn.Module, spec: ModelSpec, compute: Compute) -> None:
    for layer in layers_of(half):
        if isinstance(layer, HookLayer):
            layer.require_shared_state(_example(spec, compute), compute)


def _defend(half: nn.Module, inputs: object, activation: Tensor) -> Tensor:
    return layers_of(half).defend(activation)


def _changes_activation(defence: ClientDefence) -> bool:
    return _overrides(defence, "activation_layer") or _overrides(defence, "on_activation")


def _overrides(defence: ClientDefence, hook: str) -> bool:
    return getattr(type(defence), hook) is not getattr(ClientDefence, hook)


def _example(spec: ModelSpec, compute: Compute) -> Tensor:
    return compute.move(torch.rand(3, *activation_shape(spec), generator=torch.Generator().manual_seed(0)))
