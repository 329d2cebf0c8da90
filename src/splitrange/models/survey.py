"""Trying a user's model before a run: what it takes and gives, and whether its cut is sound."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from splitrange.convolutions import avoid_narrow_strides
from splitrange.errors import InputError
from splitrange.models import own
from splitrange.models.cuts import Cut, list_cuts, why_not
from splitrange.models.halves import cut_in_two
from splitrange.models.spec import ModelSpec
from splitrange.settings.model_facts import ModelFacts
from splitrange.settings.schema import Settings

_MAX_WEIGHTS = 10**9


def survey(settings: Settings, channels: int, size: int, classes: int) -> ModelFacts:
    """`channels` are the images' own."""
    name = settings.model.name
    model = own.as_given(name, classes)
    first = next((it for it in model.modules() if list(it.parameters(recurse=False)) and hasattr(it, "weight")), None)
    takes = first.in_channels if isinstance(first, nn.Conv2d) and first.in_channels <= 4 else channels
    spec = ModelSpec(name=name, channels=settings.data.channels or takes, size=size, classes=classes)
    images = torch.randn(2, spec.channels, size, size, generator=torch.Generator().manual_seed(0))
    _check_state(model, name)
    logits = _logits(model, images, spec)
    cuts, by_name = list_cuts(model, spec)
    counted = [cut for cut in cuts if cut.is_counted]
    cut = _chosen(settings, model, cuts, by_name) if settings.mode == "split" else None
    spec = spec.model_copy(update={"cut": cut.name if cut else len(counted) + 1})
    client, server = cut_in_two(model, spec)
    with torch.no_grad():
        if not torch.allclose(server.eval()(client.eval()(images)), logits, 1e-3, 1e-4):
            raise InputError(
                f"model.name = {name} gives other outputs a second time, or once cut; in eval() it must not"
            )
    is_trained = bool(settings.model.weights) or own.origin_of(own.builder_of(name), name, classes).is_trained
    stated = getattr(model, "pretrained_cfg", {}) if is_trained else {}
    linear_server_cuts = (it.layers for it in counted[-1:] if _leaves_one_linear_layer(model, spec, it))
    return ModelFacts(
        cut=cut.written if cut else spec.cut,
        place=spec.cut,
        has_linear_client_layer=cut.has_linear if cut else any(isinstance(it, nn.Linear) for it in model.modules()),
        has_linear_server_half=cut is not None and _leaves_one_linear_layer(model, spec, cut),
        starts_linear=type(first) is nn.Linear and first.bias is not None and first.in_features == images[0].numel(),
        linear_client_cut=next((it.layers for it in counted if it.has_linear), None),
        linear_server_cut=next(linear_server_cuts, None),
        is_trained=is_trained,
        channels=spec.channels,
        channels_last=_runs_channels_last(model, images),
        statistics=(stated["mean"], stated["std"]) if len(stated.get("mean", ())) == spec.channels else None,
        inversion_obstacle=_inversion_obstacle(client, images, spec),
    )


def _check_state(model: nn.Module, name: str) -> None:
    weights = sum(it.numel() for it in model.parameters() if it.requires_grad)
    if not 0 < weights <= _MAX_WEIGHTS:
        raise InputError(f"model.name = {name} has {weights:,} weights to train; it must have 1 to {_MAX_WEIGHTS:,}")
    for key, tensor in model.state_dict().items():
        if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.float32, torch.int64):
            raise InputError(
                f"model.name = {name}: {key} is neither float32 nor int64, so it cannot be averaged; "
                "if it is a constant, register it with persistent=False"
            )


@torch.no_grad()
def _logits(model: nn.Module, images: Tensor, spec: ModelSpec) -> Tensor:
    said = f"model.name = {spec.name}"
    try:
        outputs = [copy.deepcopy(model)(images.clone()), model.eval()(images.clone())]
    except Exception as error:
        raise InputError(
            f"{said} fails on images of {spec.channels}×{spec.size}×{spec.size}, with {own.describe(error)}; "
            "set data.channels and data.size to what it takes"
        ) from error
    for output in outputs:
        if not isinstance(output, Tensor):
            raise InputError(f"{said} gives a {type(output).__name__}; make it give one tensor of logits")
        if output.shape != (2, spec.classes):
            raise InputError(
                f"{said} gives {'×'.join(map(str, output.shape[1:])) or 1} outputs an image, but the data has "
                f"{spec.classes} classes; give it one output a class, or list all of its classes in data.classes"
            )
    logits: Tensor = outputs[-1]
    return logits


def _chosen(settings: Settings, model: nn.Module, cuts: Sequence[Cut], by_name: dict[str, Cut]) -> Cut:
    wish, counted = settings.model.cut, [cut for cut in cuts if cut.is_counted]
    if not cuts:
        reasons = [why_not(model, name) for name, _ in model.named_children()] or ["it has no layers of its own"]
        raise InputError(
            f"model.name = {settings.model.name} cannot be cut: {reasons[0]}; "
            "return its layers in a torch.nn.Sequential, or set mode = federated"
        )
    if wish is None:
        return counted[len(counted) // 2]
    if isinstance(wish, int):
        if wish <= len(counted):
            return counted[wish - 1]
        reason = f"the client can have at most {len(counted)} layers or blocks"
    else:
        name = wish if wish in dict(model.named_modules()) else wish.removeprefix("model.")
        if name in by_name:
            return by_name[name]
        reason = why_not(model, name)
    listed = ", ".join(cut.written + f" ({cut.layers})" * cut.is_counted for cut in cuts)
    raise InputError(f"model.cut = {wish} will not do: {reason}. These work, by name or count: {listed}")


@torch.no_grad()
def _leaves_one_linear_layer(model: nn.Module, spec: ModelSpec, cut: Cut) -> bool:
    server = cut_in_two(model, spec.model_copy(update={"cut": cut.name})).server.eval()
    head, *others = [it for it in server.modules() if list(it.parameters(recurse=False))] or [server]
    if others or not isinstance(head, nn.Linear) or head.bias is None or head.in_features != cut.shape[0]:
        return False
    activation = torch.randn(2, *cut.shape, generator=torch.Generator().manual_seed(0))
    return torch.allclose(server(activation), head(activation.view(2, cut.shape[0], -1).mean(2)), 1e-3, 1e-4)


def _runs_channels_last(model: nn.Module, images: Tensor) -> bool:
    try:
        turned = copy.deepcopy(model).to(memory_format=torch.channels_last)
        avoid_narrow_strides(turned)
        turned.train()(images.to(memory_format=torch.channels_last, copy=True)).sum().backward()
    except RuntimeError:
        return False
    return True


@torch.no_grad()
def _inversion_obstacle(half: nn.Module, images: Tensor, spec: ModelSpec) -> str:
    """What `inversion.replica` does not compute."""
    outputs, watched = defaultdict[nn.Module, list[int]](list), copy.deepcopy(half).eval()
    layers = {name: it for name, it in watched.named_modules() if list(it.parameters(recurse=False))}
    for layer in layers.values():
        layer.register_forward_hook(lambda it, _, output: outputs[it].append(getattr(output, "ndim", 0)))
    watched(images)
    for name, layer in layers.items():
        if outputs[layer] != {nn.Conv2d: [4], nn.BatchNorm2d: [4], nn.Linear: [2]}.get(type(layer)):
            return f"{name or 'the model'} is no plain Conv2d, BatchNorm2d or Linear that is called once"
        if getattr(layer, "padding_mode", "zeros") != "zeros" or isinstance(getattr(layer, "padding", 0), str):
            return f"{name} is not padded by a number of zeros"
        if not all(it.requires_grad for it in layer.parameters()):
            return f"{name} is frozen"
    if not spec.is_split and [*half.parameters()][-1].shape != (spec.classes,):
        return "its last weights are not the classifier's bias"
    return ""
