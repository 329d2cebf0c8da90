"""A defence's `on_activation` as a layer, whose state is what the defence keeps in its attributes."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.defences.client import ClientDefence
from splitrange.errors import RunError
from splitrange.models.halves import State, snapshot


class HookLayer(nn.Module):
    """The state is averaged as buffers are. No optimiser sees it, since the defence trains its own weights."""

    defence: ClientDefence

    def __init__(self, defence: ClientDefence, example: Tensor) -> None:
        """`example` is a batch of at least three activations."""
        super().__init__()
        vars(self)["defence"] = defence  # not as a child, even if it is a module
        # A first call may make weights. What takes its shape from the batch is a copy of it, and stays private.
        first, second = (_state_of(_called(_anew(defence), batch)) for batch in (example[1:], example))
        self._types = {
            name: torch.float32 if it.is_floating_point() else torch.int64
            for name, it in first.items()
            if name in second and second[name].shape == it.shape and it.isfinite().all()
        }
        _called(defence, example)

    def forward(self, activation: Tensor) -> Tensor:
        return self.defence.on_activation(activation)

    @torch.no_grad()
    def require_shared_state(self, example: Tensor, compute: Compute) -> None:
        """Raises unless a party that is given this layer's state has the same layer."""
        state, outputs = snapshot(self), []
        with compute.seeded(1):
            other = HookLayer(_anew(self.defence), example)
        for layer in (self, self, other):
            layer.load_state_dict(state)
            with compute.seeded(0):
                outputs.append(layer(example.clone()).float())
        self.load_state_dict(state)
        own, again, others = outputs
        # Noise that is not torch's differs from call to call.
        if (own - others).norm() > 2 * (own - again).norm() + 1e-3 * own.norm():
            raise RunError(
                f"{type(self.defence).__name__}.on_activation depends on something that other parties cannot be "
                "given, so it cannot be scored or attacked; return a module from activation_layer instead"
            )

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        state = _state_of(self.defence)
        destination.update({prefix + name: state[name].to(kind) for name, kind in self._types.items()})

    def _load_from_state_dict(self, state_dict: State, prefix: str, *args: Any, **kwargs: Any) -> None:
        own, attributes = _state_of(self.defence), vars(self.defence)
        for name in [name for name in self._types if prefix + name in state_dict]:
            if type(attributes.get(name)) in (int, float):
                attributes[name] = state_dict[prefix + name].item()
            else:
                own[name].copy_(state_dict[prefix + name])


def _anew(defence: ClientDefence) -> ClientDefence:
    return type(defence)(defence.options, defence.spec)


def _called(defence: ClientDefence, activation: Tensor) -> ClientDefence:
    defence.on_activation(activation.clone())
    return defence


def _state_of(defence: ClientDefence) -> State:
    """The tensors share their memory with the defence's own."""
    numbers = {name: it for name, it in vars(defence).items() if type(it) in (int, float) and math.isfinite(it)}
    return {name: torch.tensor(it) for name, it in numbers.items()} | dict(_tensors_in(vars(defence)))


def _tensors_in(it: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(it, Tensor):
        yield prefix.removesuffix("."), it.detach()
    elif isinstance(it, nn.Module):
        yield from it.state_dict(prefix=prefix).items()
    elif isinstance(it, dict | list | tuple):
        for key, item in it.items() if isinstance(it, dict) else enumerate(it):
            yield from _tensors_in(item, f"{prefix}{key}.")
