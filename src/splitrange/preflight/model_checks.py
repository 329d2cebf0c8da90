"""Checks of settings against the model and its cut."""

from collections.abc import Iterator

from splitrange.catalogue import ATTACK, CLIENT_DEFENCE, INVERSION_ATTACK, INVERSION_ATTACKS
from splitrange.models.spec import ModelSpec
from splitrange.preflight.checks import Conflict
from splitrange.preflight.model_info import ModelInfo
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings

_KEYS = ("mode", "model.name", "model.cut")
# No built-in model shrinks a larger image to one pixel before its last batch norm.
_ONE_PIXEL_MAPS_UP_TO = 16


def check_model(settings: Settings, model_info: ModelInfo) -> Iterator[Conflict]:
    model, attack, inversion = settings.model, settings.attack, settings.inversion
    if settings.is_split and needs_of(ATTACK, attack.name).linear_server_half and not model_info.has_linear_server_half:
        fix = (
            f"set model.cut = {model_info.linear_server_cut}"
            if model_info.linear_server_cut
            else "choose another attack"
        )
        yield Conflict(_KEYS, f"attack.name = {attack.name} needs a server half that is one linear layer; {fix}")
    if settings.is_inference and not (model_info.is_trained or settings.training_rounds):
        yield Conflict(
            (*_KEYS, "model.weights", "rounds", "train.frozen_rounds"),
            f"mode = inference needs a trained model, and {model.name} starts untrained; name its model.weights, or "
            "train it first by setting train.frozen_rounds below rounds, as the preset inference-demo does",
        )
    if settings.mode == "split" and not model_info.is_trained and settings.train.frozen_rounds == settings.rounds > 0:
        yield Conflict(
            ("rounds", "model.weights"),
            f"train.frozen_rounds = {settings.rounds} leaves none of the {settings.rounds} rounds to train; "
            "raise rounds",
        )
    for name in settings.defence.client:
        if needs_of(CLIENT_DEFENCE, name).linear_client_layer and not model_info.has_linear_client_layer:
            deeper = f"model.cut = {model_info.linear_client_cut}, or " if model_info.linear_client_cut else ""
            yield Conflict(
                _KEYS,
                f"defence.client = {name} needs a linear layer on the client, and {model.name} cut at "
                f"{model_info.cut} has none; set {deeper}mode = federated",
            )
    if why_not := _why_it_cannot_invert(inversion.attack, settings, model_info):
        yield Conflict(_KEYS, f"inversion.attack = {inversion.attack} {why_not}")


def update_attacks(settings: Settings, model_info: ModelInfo) -> list[str]:
    """The aggregator's: the one that is named, or for `auto` each built-in one that suits the model."""
    if not settings.attacks_updates:
        return []
    if settings.inversion.attack != "auto":
        return [settings.inversion.attack]
    names = [name for name, entry in INVERSION_ATTACKS.items() if not entry.needs.activations]
    return [name for name in names if not _why_it_cannot_invert(name, settings, model_info)]


def _why_it_cannot_invert(attack: str, settings: Settings, model_info: ModelInfo) -> str | None:
    needs = needs_of(INVERSION_ATTACK, attack)
    if needs.linear_first_layer and not (model_info.starts_linear and settings.inversion.batch_size == 1):
        return (
            "needs a first layer that is linear, and one image an update; "
            "set model.name = mlp and inversion.batch_size = 1, or choose ig"
        )
    if needs.replicable_half and model_info.inversion_obstacle:
        return f"cannot attack this model, as {model_info.inversion_obstacle}; choose auto, or a plug-in"
    return None


def check_spec(settings: Settings, spec: ModelSpec, own_channels: int) -> Iterator[Conflict]:
    if spec.channels not in (1, 3, own_channels):
        yield Conflict(
            (), f"data.channels comes to {spec.channels}, but the images have {own_channels}; they can become 1 or 3"
        )
    for key, values in (("mean", settings.data.mean), ("deviation", settings.data.deviation)):
        if not isinstance(values, str) and len(values) not in (1, spec.channels):
            yield Conflict(
                ("data.channels", "model.name"),
                f"data.{key} = {list(values)}, but data.channels comes to {spec.channels}; give one, or one each",
            )
    inversion = settings.inversion
    if spec.wire and settings.attacks_updates:
        yield Conflict(
            (),
            f"inversion.attack = {inversion.attack} has no control under a defence that changes what crosses the cut; "
            "choose decoder, or attack the updates without that defence",
        )
    if spec.expanded_shape and needs_of(ATTACK, settings.attack.name).linear_server_half:
        yield Conflict(
            (),
            f"attack.name = {settings.attack.name} needs a server half of one layer, and the defence adds a second",
        )
    trains_on_one = settings.attacks_updates and inversion.batch_size == 1
    if (
        trains_on_one
        and not inversion.frozen_batch_norm
        and (spec.size <= _ONE_PIXEL_MAPS_UP_TO or not spec.is_built_in)
    ):
        from splitrange.models.halves import trains_on_one_image  # imports torch, which only this check needs

        if not trains_on_one_image(spec):
            yield Conflict(
                (*_KEYS, "data.size", "inversion.batch_size"),
                f"inversion.batch_size = 1 leaves the batch norm of {spec.name} one value a channel at "
                f"{spec.size} pixels; raise it, or data.size, or set inversion.frozen_batch_norm = true",
            )
