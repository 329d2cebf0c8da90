"""Objects that a Python program gives as settings. They are written into the cache, and named like any file."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from splitrange.data.scratch import private_folder
from splitrange.errors import InputError
from splitrange.settings.loading import Values, flatten
from splitrange_orchestrator.experiment.fingerprints import digest_of_file

_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_SOURCE = "data.source"


def with_objects_saved(overrides: Mapping[str, object]) -> Values:
    values = flatten(dict(overrides))
    arrays = {key.removeprefix(f"{_SOURCE}."): values.pop(key) for key in list(values) if key.startswith(f"{_SOURCE}.")}
    if isinstance(source := values.get(_SOURCE), Mapping):  # such as what `np.load` gives
        arrays = dict(source)
    elif isinstance(source, tuple | list) and len(source) in (2, 4):
        arrays = dict(zip(_ARRAYS, source, strict=False))
    if arrays:
        values[_SOURCE] = _saved(lambda folder: _write_arrays(arrays, folder)) / "arrays.npz"
    torch = sys.modules.get("torch")  # if the caller has not imported it, it holds no module
    for key, value in list(values.items()):
        if torch and key == "model.name" and isinstance(value, torch.nn.Module):
            values = _model(value) | {other: it for other, it in values.items() if other != key}
        elif callable(value):
            from splitrange.models.export import name_of

            values[key] = name_of(value) if hasattr(value, "__qualname__") else value
    return values


def _write_arrays(arrays: dict[str, Any], folder: Path) -> None:
    plain = {name: np.asarray(it.numpy(force=True) if hasattr(it, "numpy") else it) for name, it in arrays.items()}
    # A data frame keeps text as objects.
    plain = {name: np.array(it.tolist()) if it.dtype == object else it for name, it in plain.items()}
    try:
        np.savez(folder / "arrays.npz", allow_pickle=False, **plain)
    except ValueError as error:
        raise InputError(f"{_SOURCE} holds more than numbers and text; give images of one size, and labels") from error


def _model(model: Any) -> Values:
    from safetensors.torch import save_file

    from splitrange.models.export import CONSTANTS, as_source, is_new
    from splitrange.models.halves import snapshot

    source, constants = as_source(model)

    def write(folder: Path) -> None:
        (folder / "model.py").write_text(source)
        save_file(constants, folder / CONSTANTS)
        save_file(snapshot(model), folder / "weights.safetensors")

    folder = _saved(write)
    weights = {} if is_new(model) else {"model.weights": folder / "weights.safetensors"}
    return {"model.name": f"{folder / 'model.py'}:build", **weights}


def _saved(write: Callable[[Path], None]) -> Path:
    """In a folder that is named after its contents, so that a run's settings.toml stays true."""
    try:
        with tempfile.TemporaryDirectory(dir=(cache := private_folder())) as scratch:
            (folder := Path(scratch, "files")).mkdir()
            write(folder)
            digest = hashlib.sha256("".join(map(digest_of_file, sorted(folder.iterdir()))).encode()).hexdigest()
            with suppress(OSError):  # it is there already
                os.rename(folder, cache / digest[:16])  # noqa: PTH104
    except OSError as error:
        raise InputError(f"what was given in hand cannot be saved: {error}") from error
    return cache / digest[:16]
