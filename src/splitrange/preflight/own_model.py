"""Trying a user's model before a run: what it takes and gives, and whether its cut is sound."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeIs

import torch
from torch import Tensor, nn

from splitrange.compute.convolutions import avoid_narrow_strides
from splitrange.errors import InputError
from splitrange.inversion.labels import ends_in_classifier
from splitrange.inversion.replica import obstacle_to_replica
from splitrange.models import own
from splitrange.models.cuts import Cut, list_cuts, why_not
from splitrange.models.halves import cut_in_two
from splitrange.models.hub import hub_model
from splitrange.models.outputs import give_logits, read_output
from splitrange.models.spec import ModelSpec, Output
from splitrange.models.weight_files import models_in, read_tensors
from splitrange.preflight.model_info import ModelInfo
from splitrange.settings.schema import Settings

_MAX_WEIGHTS = 10**9


def inspect_model(settings: Settings, channels: int, size: int, classes: int) -> ModelInfo:
    """`channels` are the images' own."""
    name = settings.model.name
    model = own.as_given(name, classes)
    first = next((it for it in model.modules() if list(it.parameters(recurse=False)) and hasattr(it, "weight")), None)
    takes = first.in_channels if isinstance(first, nn.Conv2d) and first.in_channels <= 4 else channels
    spec = ModelSpec(name=name, channels=settings.data.channels or takes, size=size, classes=classes)
    images = torch.randn(2, spec.channels, size, size, generator=torch.Generator().manual_seed(0))
    _check_state(model, name)
    spec = spec.model_copy(update={"outputs": _outputs(model, spec)})
    _check_hidden_state(model, spec, images)
    with torch.no_grad():
        logits = give_logits(model, spec.outputs, classes).eval()(images.clone())
    cuts, by_name = list_cuts(model, spec)
    counted = [cut for cut in cuts if cut.is_counted]
    cut = _chosen(settings, model, cuts, by_name) if settings.is_split else None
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
    linear_layers = [it for it in client.modules() if isinstance(it, nn.Linear)]
    return ModelInfo(
        cut=cut.written if cut else spec.cut,
        place=spec.cut,
        has_linear_client_layer=(cut is None or cut.has_linear) and any(map(_is_plain, linear_layers[-1:])),
        has_linear_server_half=cut is not None and _leaves_one_linear_layer(model, spec, cut),
        starts_linear=type(first) is nn.Linear and first.bias is not None and first.in_features == images[0].numel(),
        linear_client_cut=next((it.layers for it in counted if it.has_linear), None),
        linear_server_cut=next(linear_server_cuts, None),
        is_trained=is_trained,
        channels=spec.channels,
        outputs=spec.outputs,
        classes=tuple(published.classes()) if (published := hub_model(name)) else (),
        notes=(*_notes(spec), *_other_copies(settings.model.weights, model)),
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
def _check_hidden_state(model: nn.Module, spec: ModelSpec, images: Tensor) -> None:
    """Only a `state_dict` is averaged, scored and saved. What training changes beside it must not change an answer."""
    trained, twin = (give_logits(copy.deepcopy(model), spec.outputs, spec.classes) for _ in range(2))
    with torch.random.fork_rng([]):
        for _ in range(2):
            trained.train()(images.clone())
    twin.load_state_dict(trained.state_dict())
    theirs, again, ours = (it.eval()(images.clone()) for it in (twin, twin, trained))
    if torch.equal(theirs, again) and not torch.allclose(ours, theirs, 1e-4, 1e-6):
        raise InputError(
            f"model.name = {spec.name} keeps something outside its state_dict that training changes, so it would be "
            "scored and attacked without it; make that a buffer, without persistent=False"
        )


def _outputs(model: nn.Module, spec: ModelSpec) -> tuple[Output, ...]:
    """Tries it in evaluation and in training, on batches of the sizes that trip models up."""
    random, outputs, is_plain = torch.Generator().manual_seed(0), list[Output](), True
    for is_training in (False, True):
        for count in (2, 3):
            images = torch.randn(count, spec.channels, spec.size, spec.size, generator=random, requires_grad=True)
            with _blamed(spec, count, is_training=is_training):
                avoid_narrow_strides(tried := copy.deepcopy(model))
                given = tried.train(is_training)(images.clone())
            try:
                output = read_output(given, count, spec.classes)
            except ValueError as error:
                raise InputError(f"model.name = {spec.name} {error}") from error
            values = given if output.key is None else given[output.key]
            is_plain &= output == Output() and values.dim() == 2
        outputs.append(output)
    with _blamed(spec, count, is_training=True):
        values.sum().backward()
    with suppress(Exception), torch.no_grad():  # if it fails on one image, a run that has such a batch says so
        # `squeeze()` drops the batch's own dimension.
        is_plain &= copy.deepcopy(model).eval()(images[:1].clone()).dim() == 2
    return () if is_plain else tuple(outputs)


@contextmanager
def _blamed(spec: ModelSpec, count: int, *, is_training: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        said, reason = f"model.name = {spec.name} fails", own.describe(error)
        if is_training or count != 2:
            raise InputError(f"{said} {'in training ' * is_training}on a batch of {count}, with {reason}") from error
        raise InputError(
            f"{said} on images of {spec.channels}×{spec.size}×{spec.size}, with {reason}; "
            "set data.channels and data.size to what it takes, and let it take a batch of any size"
        ) from error


def _notes(spec: ModelSpec) -> Iterator[str]:
    if kinds := sorted({it.kind for it in spec.outputs} - {"logits"}):
        yield f"The model ends in a {kinds[0]}. Its probabilities are turned back into logits for the loss."
    if any(it.is_single for it in spec.outputs):
        yield "The model has one output. A high one is taken for the second class."


def _other_copies(weights: str | None, model: nn.Module) -> Iterator[str]:
    with suppress(InputError, ValueError):  # reading it for the run reports those
        taken, *others = models_in(read_tensors(Path(weights), ""), model.state_dict()) if weights else [""]
        if others:
            yield f"Took the weights under {taken}*, and not {others[0]}*. For those, save them by themselves."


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
    if others or not _is_plain(head) or head.bias is None or head.weight.shape != (spec.classes, cut.shape[0]):
        return False
    activation = torch.randn(2, *cut.shape, generator=torch.Generator().manual_seed(0))
    alone = head(activation.view(2, cut.shape[0], -1).mean(2))
    return torch.allclose(server(activation).log_softmax(1), alone.log_softmax(1), 1e-3, 1e-4)


def _is_plain(layer: nn.Module) -> TypeIs[nn.Linear]:
    """Under `weight_norm` and the like, the weight is computed, and has no gradient to read or value to set."""
    return isinstance(layer, nn.Linear) and isinstance(layer.weight, nn.Parameter)


def _runs_channels_last(model: nn.Module, images: Tensor) -> bool:
    try:
        turned = copy.deepcopy(model).to(memory_format=torch.channels_last)
        avoid_narrow_strides(turned)
        turned.train()(images.to(memory_format=torch.channels_last, copy=True)).sum().backward()
    except RuntimeError:
        return False
    return True


def _inversion_obstacle(half: nn.Module, images: Tensor, spec: ModelSpec) -> str:
    if obstacle := obstacle_to_replica(half, images):
        return obstacle
    return (
        "" if spec.is_split or ends_in_classifier(half, spec.classes) else "its last weights are not the classifier's"
    )
