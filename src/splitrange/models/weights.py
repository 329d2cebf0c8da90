"""Weights from a file."""

import pickle
from collections.abc import Callable, Collection
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from splitrange.errors import InputError
from splitrange.models import own
from splitrange.models.halves import Halves, State, build_model, cut_in_two
from splitrange.models.spec import ModelSpec

# Where training scripts keep the weights in a checkpoint.
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net")


def initial_halves(
    spec: ModelSpec, weights: str | None, add_defences: Callable[[nn.Module], object] = lambda half: None
) -> Halves:
    """The target before round 1. A defence's layers start anew, unless the file has them."""
    model = build_model(spec) if spec.is_built_in else own.as_given(spec.name, spec.classes)
    halves = cut_in_two(model, spec)
    used = [name for half in halves for name in half.state_dict()]
    add_defences(halves.client)
    if weights:
        state = _read(Path(weights), "model.weights", model.state_dict() | halves.client.state_dict(), used)
        for half in halves:
            half.load_state_dict(state, strict=False)
    return halves


def public_weights(spec: ModelSpec, weights: str, target: Halves) -> State:
    """For a thief. Never the classifier's: a public one has other classes, and the target's is the secret."""
    secret, classifier, model = target.server.state_dict(), classifier_of(target), build_model(spec).state_dict()
    used = [name for name in secret if name.rpartition(".")[0] != classifier]
    state = _read(Path(weights), "attack.weights", model, used)
    if all(name in state and torch.equal(state[name].to(it), it) for name, it in secret.items() if it.dim()):
        raise InputError(f"attack.weights = {weights} holds the target's own server half; name public weights, or none")
    return {name: it.to(model[name]) for name, it in state.items() if name.rpartition(".")[0] != classifier}


def classifier_of(target: Halves) -> str:
    layers = [name for name, it in target.server.named_modules() if isinstance(it, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else ""


def _read(path: Path, key: str, wanted: State, used: Collection[str]) -> State:
    """Those of the `wanted` tensors that the file has in the right shape, which must include the `used` ones."""
    state = _unprefixed(read_tensors(path, key), wanted)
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


def read_tensors(path: Path, key: str) -> State:
    advice = "save the model's state_dict() with torch.save, or as .safetensors"
    try:
        content = (
            load_file(path) if path.suffix.lower() == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
    except pickle.UnpicklingError as error:
        raise InputError(f"{key} = {path} holds more than weights, and could run code; {advice}") from error
    except (OSError, EOFError, RuntimeError, LookupError, ValueError, SafetensorError) as error:
        raise InputError(f"{key} = {path} cannot be read ({own.describe(error)}); {advice}") from error
    if isinstance(content, dict):
        content = next((content[name] for name in _WRAPPERS if isinstance(content.get(name), dict)), content)
    if not (isinstance(content, dict) and content and all(isinstance(it, Tensor) for it in content.values())):
        raise InputError(f"{key} = {path} is no table of tensors; {advice}")
    return {str(name): it for name, it in content.items()}


def _unprefixed(state: State, wanted: State) -> State:
    """`DataParallel`, `torch.compile` and Lightning each put a name before all of them."""
    shorter = state
    while wanted.keys().isdisjoint(shorter) and len({name.partition(".")[0] for name in shorter}) == 1:
        if not all("." in name for name in shorter):
            break
        shorter = {name.partition(".")[2]: it for name, it in shorter.items()}
    return state if wanted.keys().isdisjoint(shorter) else shorter
