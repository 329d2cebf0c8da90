"""A user's model, from the function that makes it."""

import copy
import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.errors import InputError
from splitrange.models.hub import hub_model
from splitrange.settings.plugins import load_callable, place_in_plugin

Builder = Callable[..., object]

_CPU = Compute(torch.device("cpu"), "float32")
_EMBEDDING_DEVIATION = 0.02


class Origin(NamedTuple):
    """`fixed` are the layers whose weights no seed changes, as when the function loads a file."""

    fixed: frozenset[str]
    is_trained: bool


def builder_of(name: str) -> Builder:
    return hub_model(name) or load_callable(name, f"model.name = {name}")


def as_given(name: str, classes: int) -> nn.Module:
    """With any weights that the function loads. Only the target may start from these."""
    return _call(builder_of(name), name, classes, int(torch.randint(2**62, ())))[0]


def untrained(name: str, classes: int) -> nn.Module:
    if published := hub_model(name):
        return _call(published.untrained, name, classes, int(torch.randint(2**62, ())))[0]
    model = as_given(name, classes)
    for layer in sorted(origin_of(builder_of(name), name, classes).fixed):
        draw_again(model.get_submodule(layer))
    return model


@lru_cache(4)
def origin_of(builder: Builder, name: str, classes: int) -> Origin:
    (first, seeds_itself), (second, _) = (_call(builder, name, classes, seed) for seed in (1, 2))
    others = dict(second.named_parameters())
    same = {
        key: it.numel()
        for key, it in first.named_parameters()
        if it.any() and not (it == 1).all() and torch.equal(it, others[key])
    }
    has_run = {key for key, it in first.named_buffers() if key.endswith("running_var") and not (it == 1).all()}
    is_loaded = 2 * sum(same.values()) > sum(it.numel() for it in others.values()) and not seeds_itself
    return Origin(frozenset(key.rpartition(".")[0] for key in (*same, *has_run)), is_loaded or bool(same and has_run))


def _call(builder: Builder, name: str, classes: int, seed: int) -> tuple[nn.Module, bool]:
    """The model, and whether the function set a seed of its own."""
    parameters = inspect.signature(builder).parameters.values()
    takes_classes = any(it.name == "num_classes" or it.kind is it.VAR_KEYWORD for it in parameters)
    with _CPU.seeded(seed):
        try:
            model = builder(**({"num_classes": classes} if takes_classes else {}))
            model = copy.deepcopy(_copyable(model) if isinstance(model, nn.Module) else model)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"model.name = {name} raised {describe(error)}") from error
        seeds_itself = torch.initial_seed() != seed
    if isinstance(model, nn.DataParallel):
        model = model.module
    if not isinstance(model, nn.Module):
        raise InputError(f"model.name = {name} returned a {type(model).__name__}; return a torch.nn.Module")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError(f"model.name = {name} has lazy layers; run one batch through it before you return it")
    return model.to("cpu", torch.float32).train(), seeds_itself


def _copyable(model: nn.Module) -> nn.Module:
    """`weight_norm`, `spectral_norm` and pruning keep a computed weight as an attribute, which `deepcopy` refuses."""
    for layer in model.modules():
        if layer._forward_pre_hooks and _forget_graph not in layer._forward_hooks.values():
            _forget_graph(layer)
            layer.register_forward_hook(_forget_graph)
    return model


def _forget_graph(layer: nn.Module, *call: object) -> None:
    vars(layer).update({name: it.detach() for name, it in vars(layer).items() if isinstance(it, Tensor)})


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}{place_in_plugin(error)}"


@torch.no_grad()
def draw_again(layer: nn.Module) -> None:
    for name, parameter in layer.named_parameters(recurse=False):
        # `weight_g` and `original0` are the lengths under `weight_norm`.
        if parameter.dim() > 1 and name not in ("weight_g", "original0"):
            parameter.normal_(std=_EMBEDDING_DEVIATION)
        else:
            parameter.fill_("bias" not in name)
    if isinstance(layer, nn.Linear | nn.modules.batchnorm._NormBase):
        layer.reset_parameters()
    elif isinstance(layer, nn.Conv2d):
        nn.init.kaiming_normal_(layer.weight)
