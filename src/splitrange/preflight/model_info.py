"""What the checks must know of a model and its cut. For a built-in one that takes no torch."""

import re
from typing import NamedTuple

from splitrange.catalogue import MODELS
from splitrange.errors import InputError
from splitrange.models.spec import Output
from splitrange.settings.schema import Settings


class ModelInfo(NamedTuple):
    #: As written in the settings, and as the parties are told it.
    cut: int | str
    place: int | str
    has_linear_client_layer: bool
    has_linear_server_half: bool
    starts_linear: bool
    #: The first cut with a linear layer on the client, and the one that leaves the server one alone, if any.
    linear_client_cut: int | None
    linear_server_cut: int | None
    is_trained: bool
    channels: int | None = None
    channels_last: bool = True
    outputs: tuple[Output, ...] = ()
    #: A trained model's own `mean` and `deviation`, if it states them.
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    #: Why the client half does not suit an attack that needs a `replicable_half`.
    inversion_obstacle: str = ""
    #: The classes that its outputs stand for, if it states them.
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def built_in_info(settings: Settings) -> ModelInfo:
    """In federated mode the cut lies after the last layer."""
    model, entry = settings.model, MODELS[settings.model.name]
    cut = entry.layers if settings.mode == "federated" else model.cut or entry.cut
    if isinstance(cut, str) and (named := re.fullmatch(r"layer([1-9][0-9]?)", cut.lower())):
        cut = int(named[1])
    if isinstance(cut, str) or (settings.is_split and cut >= entry.layers):
        raise InputError(
            f"model.cut = {model.cut}, but {model.name} has {entry.layers} layers; choose 1 to {entry.layers - 1}"
        )
    return ModelInfo(
        cut=cut,
        place=cut,
        has_linear_client_layer=cut >= entry.first_linear,
        has_linear_server_half=cut >= entry.layers - 1,
        starts_linear=entry.first_linear == 1,
        linear_client_cut=entry.first_linear if entry.first_linear < entry.layers else None,
        linear_server_cut=entry.layers - 1,
        is_trained=model.weights is not None,
    )
