"""Weights from a file."""

from collections.abc import Callable, Collection
from pathlib import Path

import torch
from torch import nn

from splitrange.errors import InputError
from splitrange.models import own
from splitrange.models.halves import Halves, State, build_model, cut_in_two, without_defences
from splitrange.models.hub import hub_model
from splitrange.models.initialisation import initialise_target
from splitrange.models.outputs import give_logits
from splitrange.models.spec import ModelSpec
from splitrange.models.weight_files import part_for, read_tensors


def initial_halves(
    spec: ModelSpec, weights: str | None, add_defences: Callable[[nn.Module], object] = lambda half: None
) -> Halves:
    """The target before round 1. A defence's layers start anew, unless the file has them."""
    model = (
        build_model(spec)
        if spec.is_built_in
        else give_logits(own.as_given(spec.name, spec.classes), spec.outputs, spec.classes)
    )
    halves = cut_in_two(model, spec)
    initialise_target(halves, spec)
    used = [name for half in halves for name in without_defences(half.state_dict())]
    add_defences(halves.client)
    if weights:
        wanted = model.state_dict() | halves.client.state_dict() | halves.server.state_dict()
        state = _read(weights, "model.weights", spec, model, wanted, used)
        for half in halves:
            half.load_state_dict(state, strict=False)
    return halves


def public_weights(spec: ModelSpec, weights: str, target: Halves) -> State:
    """For a thief. Never the classifier's: a public one has other classes, and the target's is the secret."""
    secret, classifier, blank = without_defences(target.server.state_dict()), classifier_of(target), build_model(spec)
    used = [name for name in secret if name.rpartition(".")[0] != classifier]
    state = _read(weights, "attack.weights", spec, blank, model := blank.state_dict(), used)
    is_published = weights == spec.name
    if not is_published and all(
        name in state and torch.equal(state[name].to(it), it) for name, it in secret.items() if it.dim()
    ):
        raise InputError(f"attack.weights = {weights} holds the target's own server half; name public weights, or none")
    return {name: it.to(model[name]) for name, it in state.items() if name.rpartition(".")[0] != classifier}


def classifier_of(target: Halves) -> str:
    layers = [name for name, it in target.server.named_modules() if isinstance(it, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else ""


def _read(path: str, key: str, spec: ModelSpec, model: nn.Module, wanted: State, used: Collection[str]) -> State:
    """Those of the `wanted` tensors that the file has in the right shape, which must include the `used` ones."""
    if hub_model(path):
        tensors = own.as_given(path, spec.classes).state_dict()
    else:
        tensors = read_tensors(Path(path), key)
        if published := hub_model(spec.name):
            tensors = published.renamed(tensors, model)
    try:
        state = part_for(tensors, wanted)
    except ValueError as error:
        raise InputError(f"{key} = {path}: {error}") from error
    problems = [
        *(f"it lacks {name}" for name in used if name not in state and not name.endswith("num_batches_tracked")),
        *(f"the model has no {name}" for name in state if name not in wanted),
        *(
            f"{name} is {tuple(state[name].shape)} in the file and {tuple(wanted[name].shape)} in the model"
            for name in used
            if name in state and state[name].shape != wanted[name].shape
        ),
        *(f"{name} is not finite" for name in used if name in state and not state[name].isfinite().all()),
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if problems[3:] else ""
        raise InputError(
            f"{key} = {path} does not fit the model: {'; '.join(problems[:3])}{more}. In model.name, name the "
            "function that made it, such as torchvision.models:resnet18, and check data.classes and data.channels"
        )
    return {name: it for name, it in state.items() if it.shape == wanted[name].shape}
