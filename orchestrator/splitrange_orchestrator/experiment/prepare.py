"""From what the user typed to an experiment that is known to be runnable. Nothing starts before this succeeds."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from splitrange.catalogue import ATTACK, CLIENT_DEFENCE, MODELS
from splitrange.data.dataset import Dataset, Images
from splitrange.data.images.classes import in_order
from splitrange.data.images.listing import folded
from splitrange.data.partition import subset, training_subset
from splitrange.data.sources.auxiliary import load_auxiliary
from splitrange.data.sources.load import is_at_hand, load_source
from splitrange.errors import InputError, MissingPluginError
from splitrange.models.spec import ModelSpec
from splitrange.preflight.checks import Conflict, check_machine, check_settings
from splitrange.preflight.counts import Counts, resolve_counts, steps_by_round
from splitrange.preflight.data_checks import check_data
from splitrange.preflight.model_checks import check_model, check_spec
from splitrange.preflight.model_info import ModelInfo, built_in_info
from splitrange.preflight.resolve import resolved, spec_of, with_inference_rounds, with_partition
from splitrange.seeds import random_stream
from splitrange.settings.data_settings import MIN_SIZE, DataSettings
from splitrange.settings.loading import validate, with_values
from splitrange.settings.plugins import blaming_plugins, hub_folder, needs_of
from splitrange.settings.schema import Settings
from splitrange.settings.section import HUB, is_plugin
from splitrange_orchestrator.experiment.request import TEST_PROXY, Request, read_request

if TYPE_CHECKING:
    from splitrange.models.halves import State

Loader = Callable[[DataSettings, int], Dataset]

_MOST_RELEASES, _RELEASES_IN_INFERENCE = 64, 16
_READING_KEYS = ("data.source", "data.imagenet", "data.layout", "data.classes", "data.size", "data.bits")


class PublicWeights(NamedTuple):
    file: str
    state: State


@dataclass(frozen=True)
class Experiment:
    """`settings` has every `auto` settled but the hardware's. `source` is the data as loaded, before any subset.

    `proxy` is `None` if the decoder learns from the test images, or does not run.
    """

    name: str
    settings: Settings
    counts: Counts
    source: Dataset
    spec: ModelSpec
    model_info: ModelInfo
    auxiliary: Images | None
    proxy: Images | None
    public_weights: State

    @property
    def has_attack(self) -> bool:
        return self.settings.attack.name != "none"

    @property
    def is_split(self) -> bool:
        return self.settings.is_split

    @property
    def steps_by_round(self) -> list[int]:
        return steps_by_round(self.settings, self.counts.steps)

    @property
    def releases(self) -> int:
        """How often the split server is sent one image."""
        settings, counts = self.settings, self.counts
        passes = math.ceil(settings.training_rounds * counts.steps * settings.train.batch_size / counts.samples_each)
        usual = _RELEASES_IN_INFERENCE if settings.is_inference else min(max(1, passes), _MOST_RELEASES)
        return settings.inversion.releases or usual

    @property
    def has_linear_server_half(self) -> bool:
        return self.model_info.has_linear_server_half and not self.spec.expanded_shape

    @property
    def lacks_public_weights(self) -> bool:
        """Whether a real thief may have a start that ours has not."""
        return self.model_info.is_trained and not self.public_weights and self.settings.attack.weights != "unavailable"

    @property
    def backend(self) -> str | None:
        return self.settings.encryption.backend if self.settings.encryption.fraction else None


@dataclass
class CheckedSettings:
    """What could be read and checked. `unknown` are the keys with a problem, which now have their defaults."""

    settings: Settings
    messages: list[str]
    unknown: set[str]
    conflicts: list[Conflict] = field(default_factory=list)
    data: Dataset | None = None
    model_info: ModelInfo | None = None
    spec: ModelSpec | None = None
    public_weights: PublicWeights | None = None

    @contextmanager
    def collecting(self, *, runs_here: bool = True) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if runs_here or not isinstance(error, MissingPluginError):
                self.messages += error.problems


def chosen_images(experiment: Experiment) -> Dataset:
    settings, source = experiment.settings, experiment.source
    test = subset(source.test, experiment.counts.test_samples, random_stream(settings.seed, "test"))
    return replace(source, train=training_subset(source.train, settings), test=test)


def prepare(source: str, assignments: Sequence[str], more_problems: Sequence[str] = ()) -> Experiment:
    """Raises one `InputError` that lists every problem, the caller's `more_problems` among them."""
    return prepare_request(read_request(source, assignments), more_problems)


def prepare_request(request: Request, more_problems: Sequence[str] = (), load: Loader = load_source) -> Experiment:
    return experiment_of(request.name, read_and_check(request, more_problems, runs_here=True, load=load))


def experiment_of(name: str, checked: CheckedSettings) -> Experiment:
    data, model_info, spec = checked.data, checked.model_info, checked.spec
    assert data is not None
    assert model_info is not None
    assert spec is not None
    settings = with_inference_rounds(checked.settings, model_info)
    counts, public = resolve_counts(settings, data), checked.public_weights
    settings = resolved(settings, counts, model_info, spec, public.file if public else None)
    auxiliary = proxy = None
    if needs_of(ATTACK, settings.attack.name).auxiliary_images:
        auxiliary = load_auxiliary(settings.attack.auxiliary, data, settings.data, settings.seed, "attack.auxiliary")
    if settings.activation_attack and settings.inversion.proxy != TEST_PROXY:
        proxy = load_auxiliary(settings.inversion.proxy, data, settings.data, settings.seed, "inversion.proxy")
    train, test = (replace(images, channels=spec.channels) for images in (data.train, data.test))
    source = replace(data, train=train, test=test)
    return Experiment(
        name, settings, counts, source, spec, model_info, auxiliary, proxy, public.state if public else {}
    )


def read_and_check(
    request: Request, more_problems: Sequence[str], *, runs_here: bool, load: Loader = load_source
) -> CheckedSettings:
    """For a run elsewhere, this machine's hardware and libraries do not count, and files are checked if here."""
    settings, invalid = validate(request.values, plugins_may_be_missing=not runs_here)
    problems = [*request.problems, *invalid]
    checked = CheckedSettings(settings, [it.message for it in problems], {it.key for it in problems})
    if settings.model.name.startswith(HUB) and settings.data.size is None:
        from splitrange.models.hub import HubModel

        with suppress(InputError):  # the check of the model reports it
            size = HubModel(settings.model.name.removeprefix(HUB)).size()
            checked.settings = settings = with_values(settings, {"data.size": size})
    # Decoding a user's files can take minutes, which would be lost under a default that stands in for a bad value.
    needed = _READING_KEYS if os.path.exists(settings.data.source) else ["data.source"]
    if checked.unknown.isdisjoint(needed) and (runs_here or is_at_hand(settings.data)):
        with checked.collecting():
            checked.data = load(settings.data, settings.seed)
            checked.settings = settings = with_partition(settings, checked.data)
    checked.conflicts += [*check_settings(settings), *(check_machine(settings) if runs_here else [])]
    if checked.data:
        checked.conflicts += check_data(settings, checked.data)
    if checked.unknown.isdisjoint(["model.name", "mode"]):
        with checked.collecting(runs_here=runs_here):
            _check_model(checked, runs_here=runs_here)
    # A conflict with a default that stands in for a bad value is nothing that the user wrote.
    conflicts = [conflict.message for conflict in checked.conflicts if checked.unknown.isdisjoint(conflict.keys)]
    if messages := [*checked.messages, *conflicts, *more_problems]:
        raise InputError(*messages)
    return checked


def _check_model(checked: CheckedSettings, *, runs_here: bool) -> None:
    """Imports torch only for a model or weights of the user's, or a defence that may change what is sent."""
    settings, data = checked.settings, checked.data
    size = resolve_counts(settings, data).size if data else 0
    if settings.model.name in MODELS:
        checked.model_info = built_in_info(settings)
    elif data and size >= MIN_SIZE:
        from splitrange.preflight.own_model import inspect_model

        checked.model_info = model_info = inspect_model(settings, data.train.shape[-1], size, len(data.classes))
        if not settings.data.classes and sorted(map(folded, model_info.classes)) == sorted(map(folded, data.classes)):
            checked.data = data = in_order(data, model_info.classes)
            checked.settings = settings = with_values(settings, {"data.classes": model_info.classes})
    else:
        return
    checked.conflicts += check_model(settings, checked.model_info)
    if not data or size < MIN_SIZE:
        return
    spec, defences = spec_of(settings, checked.model_info, data, size), settings.defence.for_clients()
    if spec.is_split and any(is_plugin(it) or needs_of(CLIENT_DEFENCE, it).activations for it in defences.client):
        from splitrange.defences.activation import with_wire_format

        with blaming_plugins():
            spec = with_wire_format(spec, defences)
    checked.spec = spec
    checked.conflicts += check_spec(settings, spec, data.train.shape[-1])
    own, public = (
        it if it and (os.path.isfile(it) or it.startswith(HUB)) else None
        for it in (settings.model.weights, settings.attack.weights_file)
    )
    if settings.attack.weights == "auto" and spec.name.startswith(HUB) and not hub_folder(spec.name):
        public = spec.name
    # A built-in model's layers are not named as any published one's are.
    is_sought = settings.attack.weights == "auto" and checked.model_info.is_trained and not spec.is_built_in
    if (own or public or is_sought) and checked.unknown.isdisjoint(["model.width", "data.channels"]):
        from splitrange.defences.activation import starting_halves
        from splitrange.models.public import find_public_weights
        from splitrange.models.weights import public_weights

        with blaming_plugins():
            target = starting_halves(spec, own, defences)
        if spec.is_split and (public or is_sought) and (found := find_public_weights(target, public)):
            checked.public_weights = PublicWeights(str(found[0]), found[1])
        elif spec.is_split and public:
            checked.public_weights = PublicWeights(public, public_weights(spec, public, target))
