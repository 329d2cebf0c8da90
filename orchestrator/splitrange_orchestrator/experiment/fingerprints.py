"""Digests of all that a result depends on but its settings only name: code, weights and images."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from splitrange.catalogue import ATTACK
from splitrange.data.sources.imagenet import IMAGENET12
from splitrange.data.sources.load import load_source
from splitrange.settings.data_settings import DataSettings
from splitrange.settings.loading import flatten, with_values
from splitrange.settings.plugin_keys import plugins_in, with_files_moved
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings
from splitrange.settings.section import HUB, is_plugin
from splitrange_orchestrator.experiment.plugin_code import files_of
from splitrange_orchestrator.experiment.request import PATH_KEYS

# No score depends on these.
_BESIDE_THE_POINT = ("audit.", "checkpoint.", "deadline_seconds", "data.imagenet")
# In place of the version, so that a checkpoint still fits after an upgrade. It must never change.
_CHECKPOINT_RELEASE = "0.6.0"
# A key that is newer than that would change the fingerprint of every stored run, so it counts only off its default.
_NEWER_KEYS = (
    *("attack.knockoff_lr", "attack.stop_at", "server.answer", "inversion.releases", "inversion.stop_early"),
    *("defence.nopeek_weight", "defence.activation_clip", "defence.activation_noise", "defence.quantise_bits"),
    *("defence.bottleneck_bits", "defence.bottleneck_pull", "defence.bottleneck_fit_steps"),
    *("model.init", "train.idle_rounds", "attack.surrogate_drops", "attack.mixing", "attack.step_all_generators"),
    *("attack.train_me_steps", "report.variance"),
    *("inversion.span_steps", "inversion.span_searches"),
)
_DEFAULTS = flatten(Settings().model_dump(mode="json"))


class Fingerprints:
    """Equal for two runs only if they would give the same result. Each file is read once, when first needed."""

    def __init__(self, release: str | None = None) -> None:
        self._of_code, self._of_file, self._of_images = cache(_of_code), cache(digest_of_file), cache(_of_images)
        self._version = release or version("splitrange")

    def of(self, settings: Settings, without: Collection[str] = ()) -> str:
        """Contents stand in for paths, so that moving or touching a file changes nothing."""
        values = flatten(settings.model_dump(mode="json"))
        values |= with_files_moved(values, lambda file: Path(file.name))
        for key, digest in self.code_and_weights(settings).items():
            values[key] = digest if key in PATH_KEYS else [values[key], digest]
        is_read = {
            "data.source": True,
            "attack.auxiliary": needs_of(ATTACK, settings.attack.name).auxiliary_images,
            "inversion.proxy": bool(settings.activation_attack),
        }
        for key in filter(is_read.get, is_read):
            if values[key] == IMAGENET12 or values[key] not in PATH_KEYS[key]:
                kept = {"imagenet", "size", *(["layout", "bits"] if key == "data.source" else [])}
                values[key] = self._of_images(
                    DataSettings(source=values[key], **settings.data.model_dump(include=kept))
                )
        without = [*without, *(key for key in _NEWER_KEYS if values[key] == _DEFAULTS[key])]
        counted = {key: value for key, value in values.items() if counts_for_result(key) and key not in without}
        return _digest([json.dumps([self._version, counted], sort_keys=True)])

    def code_and_weights(self, settings: Settings) -> dict[str, str]:
        values = flatten(settings.model_dump())
        names = [(plugin.kind.key, plugin.name) for plugin in plugins_in(values)]
        names += [("model.name", settings.model.name)] * is_plugin(settings.model.name)
        code = {key: _digest(self._of_code(name) for its, name in names if its == key) for key, _ in names}
        weights = {"model.weights": settings.model.weights, "attack.weights": settings.attack.weights_file}
        return code | {key: self._of_weights(place) for key, place in weights.items() if place}

    def _of_weights(self, place: str) -> str:
        return _digest([place, self._of_code(place)]) if place.startswith(HUB) else self._of_file(Path(place))


def lasting_fingerprint(settings: Settings) -> str:
    """Of a run's settled settings, without what each machine settles for itself, or what no round depends on."""
    unsettled = dict.fromkeys(["train.device", "train.precision", "encryption.backend"], "auto")
    return Fingerprints(_CHECKPOINT_RELEASE).of(with_values(settings, unsettled), without=["attack.control"])


def counts_for_result(key: str) -> bool:
    return not key.startswith(_BESIDE_THE_POINT)


def _of_code(name: str) -> str:
    return _digest(map(digest_of_file, files_of(name)))


def digest_of_file(file: Path) -> str:
    if not os.path.isfile(file):  # the checks name it, if it is used
        return "missing"
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _of_images(data: DataSettings) -> str:
    path = Path(data.source)
    if data.source != IMAGENET12 and (path.suffix.lower() == ".npz" or not os.path.exists(path)):
        return digest_of_file(path)
    # The pixels come from the cache, which knows when a file has changed. Names and a table can hold the groups.
    images = load_source(data, seed=0)
    return _digest([images.sha256(), digest_of_file(path), ascii((images.sites, list(images.files)))])


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()
