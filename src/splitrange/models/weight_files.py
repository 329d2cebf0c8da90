"""The tensors in a file as a trainer saved it, without running any of its code."""

import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from splitrange.errors import InputError
from splitrange.models import own
from splitrange.models.halves import DEFENCE_LAYERS, State

# Where training scripts keep the weights in a checkpoint, and what they call the model within their own module.
_USUAL = ("", "state_dict", "model_state_dict", "model_state", "model", "net", "module", "_orig_mod")
_DEEPEST = 4
_ADVICE = "save the model's state_dict() with torch.save, or as .safetensors"


class _Table:
    """Stands in for a class that torch does not trust, such as that of a trainer's options."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _Blank:
    """Likewise, for one whose state is no table."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_tensors(path: Path, key: str) -> State:
    """All of them. One within nested tables has their keys before its name."""
    is_pickled = path.suffix.lower() != ".safetensors"
    foreign: list[str] = []
    try:
        if is_pickled and zipfile.is_zipfile(path):
            foreign = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        stand_ins = [(_Blank if re.match(r"numpy\.|random\.", it) else _Table, it) for it in foreign]
        with torch.serialization.safe_globals([*stand_ins]):
            content = torch.load(path, "cpu", weights_only=True) if is_pickled else load_file(path)
    except pickle.UnpicklingError as error:
        what = f"objects that could run code ({', '.join(foreign[:5])})" if foreign else "more than plain weights"
        raise InputError(f"{key} = {path} holds {what}; {_ADVICE}") from error
    except (OSError, EOFError, RuntimeError, LookupError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(f"{key} = {path} cannot be read ({own.describe(error)}); {_ADVICE}") from error
    tensors = dict(_tensors_in(content))
    parts = content, *(content.values() if isinstance(content, dict) else ())
    if any(hasattr(it, "_modules") for it in parts) and not any(it.dim() > 1 for it in tensors.values()):
        raise InputError(f"{key} = {path} holds a whole pickled model, which could run code; {_ADVICE}")
    if not tensors:
        raise InputError(f"{key} = {path} is no table of tensors; {_ADVICE}")
    return tensors


def _tensors_in(content: object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    for name, it in content.items() if isinstance(content, dict) and depth < _DEEPEST else ():
        if isinstance(it, Tensor):
            yield f"{prefix}{name}", it
        else:
            yield from _tensors_in(it, f"{prefix}{name}.", depth + 1)


def part_for(tensors: State, wanted: Collection[str]) -> State:
    """Those of the model, under its own names. Raises `ValueError` if there are two models."""
    prefix = models_in(tensors, wanted)[0]
    state = {name.removeprefix(prefix): it for name, it in tensors.items() if name.startswith(prefix)}
    others = _other_objects(state, wanted)
    return {name: it for name, it in state.items() if name.partition(".")[0] not in others}


def models_in(tensors: State, wanted: Collection[str]) -> list[str]:
    """The prefix of each copy of the model, and first that of the one to take."""
    starts = ((name, at.end()) for name in tensors for at in re.finditer(r"^|\.", name))
    fits = Counter(name[:at] for name, at in starts if name[at:] in wanted)
    best = [prefix for prefix, count in fits.items() if count == max(fits.values())] or [""]
    usual = sorted((it for it in best if set(it.split(".")) <= set(_USUAL)), key=len)
    # Beside the trained weights, an average of them has `ema` in its name.
    plain = usual[:1] or [it for it in best if "ema" not in re.split(r"[._]", it.lower())] or best
    if plain[1:]:
        raise ValueError(f"it holds two models, {plain[0]}* and {plain[1]}*; save the right one's state_dict() alone")
    return sorted(best, key=lambda it: it != plain[0])


def _other_objects(state: State, wanted: Collection[str]) -> set[str]:
    """A loss's class weights, a metric's counts or an optimiser's moments. A layer that the model lacks is none."""
    known = {name.partition(".")[0] for name in wanted} | {DEFENCE_LAYERS}
    objects = {name.partition(".")[0] for name in state if "." in name} - known
    layers = {
        name.partition(".")[0]
        for name, it in state.items()
        if (name.endswith("weight") and it.dim() > 1) or name.endswith((".bias", ".running_mean"))
    }
    return {it for it in objects if it not in layers or "ema" in it.lower().split("_")}
