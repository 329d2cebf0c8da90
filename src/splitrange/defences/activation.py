"""What changes an activation is a part of the client half, so that one model is trained, scored, attacked and saved."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from splitrange.catalogue import CLIENT_DEFENCE
from splitrange.compute import Compute
from splitrange.defences.activation_hook import HookLayer
from splitrange.defences.client import ClientDefence, client_defences
from splitrange.errors import RunError
from splitrange.models.halves import DEFENCE_LAYERS, AddedLayers, Halves, blank_client_half, cut_shape, meta_halves
from splitrange.models.spec import ModelSpec, WireFormat
from splitrange.models.weights import initial_halves
from splitrange.settings.plugins import find
from splitrange.settings.schema import ClientDefenceSettings

_CPU = Compute(torch.device("cpu"), "float32")


class DefenceLayers(AddedLayers):
    """`defend` follows the client half's own layers. `shapes` has that of one sample after each layer."""

    def __init__(self, layers: Sequence[nn.Module], shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__(layers)
        self.shapes = shapes
        self.is_on = True
        #: The gradient goes back as if the layers were not there.
        self.is_straight_through = False
        #: It gives the mean of so many draws, as a server has that is sent one image again and again.
        self.releases = 1
        self.seconds = 0.0
        self._told: tuple[Tensor | None, ...] = ()

    @property
    def takes_labels(self) -> bool:
        return any(map(_takes_labels, self))

    @contextmanager
    def told(self, labels: Tensor | None, class_weights: Tensor | None = None) -> Iterator[None]:
        """For a batch whose labels go to the server too. `None` is for one that goes without."""
        self._told = labels, class_weights
        try:
            yield
        finally:
            self._told = ()

    def defend(self, activation: Tensor) -> Tensor:
        began, defended = time.process_time(), self._release(activation)
        if self.releases > 1:
            defended = sum((self._release(activation) for _ in range(1, self.releases)), defended) / self.releases
        self.seconds += time.process_time() - began
        return defended.detach() + (activation - activation.detach()) if self.is_straight_through else defended

    def _release(self, activation: Tensor) -> Tensor:
        for layer, shape in zip(self, self.shapes, strict=True) if self.is_on else ():
            wanted = len(activation), *shape
            activation = layer(activation, *self._told) if _takes_labels(layer) else layer(activation)
            if not isinstance(activation, Tensor) or activation.shape != wanted:
                raise RunError(
                    f"a defence of the activation must give a tensor of its shape, {wanted}, or state another in "
                    "wire_format"
                )
        return activation


def with_wire_format(spec: ModelSpec, options: ClientDefenceSettings) -> ModelSpec:
    """The spec under these defences."""
    if not any(_overrides(find(CLIENT_DEFENCE, name), "wire_format") for name in options.client):
        return spec
    wire, is_expanded = WireFormat(shape=(shape := cut_shape(spec))), False
    for defence in filter(_changes_activation, client_defences(options, spec)):
        wire = defence.wire_format(wire.shape)
        is_expanded |= wire.is_expanded or wire.shape != shape
    return spec.model_copy(update={"wire": wire, "expanded_shape": shape if is_expanded else None})


def add_defences(
    half: nn.Module, defences: Sequence[ClientDefence], spec: ModelSpec, compute: Compute = _CPU
) -> nn.Module:
    """Changes `half` and returns it. Without a defence of the activation, it stays as it is."""
    layers: list[nn.Module] = []
    shapes: list[tuple[int, ...]] = []
    for defence in filter(_changes_activation, defences):
        before = shapes[-1] if shapes else cut_shape(spec)
        after = defence.wire_format(before).shape
        if (layer := defence.activation_layer(before)) is not None:
            layers.append(layer)
        if _overrides(type(defence), "on_activation"):
            layers.append(HookLayer(defence, _example(after, compute)))
        shapes += [after] * (len(layers) - len(shapes))
    if layers:
        half.add_module(DEFENCE_LAYERS, DefenceLayers(layers, shapes))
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
    return getattr(half, DEFENCE_LAYERS, None) or DefenceLayers([], [])


def draws_noise(half: nn.Module, spec: ModelSpec, compute: Compute) -> bool:
    """Whether one activation can be sent in two ways. The half must be in evaluation mode."""
    with compute.seeded(0), torch.no_grad():
        return not _repeats(layers_of(half).defend, _example(cut_shape(spec), compute))


def tamper(half: nn.Module, spec: ModelSpec, compute: Compute) -> nn.Module:
    """As a thief would on its own machine: it drops what only adds noise, and gets round a gradient that is cut off."""
    if not (layers := layers_of(half)):
        return half
    example = _example(cut_shape(spec), compute).requires_grad_()
    with compute.seeded(0):
        for place, (before, after) in enumerate(pairwise([cut_shape(spec), *layers.shapes])):
            if before == after and not (
                layers[place].state_dict() or _repeats(layers[place], _example(after, compute))
            ):
                layers[place] = nn.Identity()
        output = layers.defend(example.clone())
    if output.shape == example.shape:
        gradient = torch.autograd.grad(output, example, example, allow_unused=True)[0] if output.requires_grad else None
        layers.is_straight_through = gradient is None or not gradient.any()
    return half


def require_shared_state(half: nn.Module, compute: Compute) -> None:
    for layer, shape in zip(layers := layers_of(half), layers.shapes, strict=True):
        if isinstance(layer, HookLayer):
            layer.require_shared_state(_example(shape, compute), compute)


def _defend(half: nn.Module, inputs: object, activation: Tensor) -> Tensor:
    return layers_of(half).defend(activation)


def _repeats(layer: Callable[[Tensor], Tensor], example: Tensor) -> bool:
    return torch.equal(layer(example.clone()), layer(example.clone()))


def _takes_labels(layer: nn.Module) -> bool:
    return getattr(layer, "takes_labels", False)


def _changes_activation(defence: ClientDefence) -> bool:
    return _overrides(type(defence), "activation_layer") or _overrides(type(defence), "on_activation")


def _overrides(defence: type, hook: str) -> bool:
    return getattr(defence, hook) is not getattr(ClientDefence, hook)


def _example(shape: tuple[int, ...], compute: Compute) -> Tensor:
    return compute.move(torch.rand(3, *shape, generator=torch.Generator().manual_seed(0)))
