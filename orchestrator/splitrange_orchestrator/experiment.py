"""From what the user typed to an experiment that is known to be runnable. Nothing starts before this succeeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from splitrange.catalogue import ATTACK, MODELS, installed_backends
from splitrange.data.auxiliary import SHAPES, load_auxiliary
from splitrange.data.dataset import Dataset, Images
from splitrange.data.sources import NAMED_SOURCES, is_at_hand, load_source
from splitrange.errors import InputError
from splitrange.plugins import needs_of
from splitrange.settings.checks import check_machine, check_settings
from splitrange.settings.counts import Counts, count_out, cut_of
from splitrange.settings.data_checks import check_data
from splitrange.settings.loading import Values, read_assignments, read_file, validate, with_values
from splitrange.settings.plugin_keys import with_files_moved
from splitrange.settings.schema import Settings
from splitrange_orchestrator.presets import PRESETS


@dataclass(frozen=True)
class Experiment:
    """`settings` has every count and the HE library settled. `source` is the data as loaded, before any subset."""

    name: str
    settings: Settings
    counts: Counts
    source: Dataset
    auxiliary: Images | None

    @property
    def has_attack(self) -> bool:
        return self.settings.attack.name != "none"

    @property
    def is_split(self) -> bool:
        return self.settings.mode == "split"

    @property
    def backend(self) -> str | None:
        return self.settings.encryption.backend if self.settings.encryption.fraction else None


def prepare(source: str, assignments: Sequence[str], more_problems: Sequence[str] = ()) -> Experiment:
    """Raises one `InputError` that lists every problem, the caller's `more_problems` among them."""
    settings, data = read_and_check(source, assignments, more_problems, runs_here=True)
    assert data is not None
    counts = count_out(settings, data)
    auxiliary = None
    if needs_of(ATTACK, settings.attack.name).auxiliary_images:
        auxiliary = load_auxiliary(settings.attack.auxiliary, data, counts.size, settings.seed)
    return Experiment(find_settings(source).stem, _settled(settings, counts), counts, data, auxiliary)


def read_and_check(
    source: str, assignments: Sequence[str], more_problems: Sequence[str], *, runs_here: bool
) -> tuple[Settings, Dataset | None]:
    """For a run elsewhere, this machine's hardware and libraries do not count, and data is checked if it is here."""
    path = find_settings(source)
    overrides, problems = read_assignments(assignments)
    values = _anchored(read_file(path), path.parent) | _anchored(overrides, Path())
    settings, invalid = validate(values, plugins_may_be_missing=not runs_here)
    problems += invalid
    # An invalid key now has its default, and a conflict with that default is nothing that the user wrote.
    unknown = {problem.key for problem in problems}
    conflicts = [*check_settings(settings), *(check_machine(settings) if runs_here else [])]
    messages = [problem.message for problem in problems]
    data = None
    if "data.source" not in unknown and (runs_here or is_at_hand(settings.data.source)):
        try:
            data = load_source(settings.data.source, settings.seed)
            conflicts += check_data(settings, data)
        except InputError as error:
            messages += error.problems
    messages += [conflict.message for conflict in conflicts if unknown.isdisjoint(conflict.keys)]
    if messages or more_problems:
        raise InputError(*messages, *more_problems)
    return settings, data


def find_settings(source: str) -> Path:
    path = PRESETS.get(source, Path(source).expanduser())
    if not path.exists() or path.is_dir():
        raise InputError(f"{source} is neither a file nor a preset; the presets are: {', '.join(PRESETS)}")
    return path


def _anchored(values: Values, folder: Path) -> Values:
    """Makes paths absolute, so that the run's settings.toml works from anywhere."""

    def absolute(path: str | Path) -> Path:
        return (folder / Path(path).expanduser()).absolute()

    anchored = values | with_files_moved(values, absolute)
    for key, names in (("data.source", [*NAMED_SOURCES]), ("attack.auxiliary", [*NAMED_SOURCES, SHAPES])):
        if isinstance(source := values.get(key), str) and (source := source.strip()):
            anchored[key] = source.lower() if source.lower() in names else str(absolute(source))
    return anchored


def _settled(settings: Settings, counts: Counts) -> Settings:
    backend = settings.encryption.backend
    return with_values(
        settings,
        {
            "data.train_samples": counts.train_samples,
            "data.test_samples": counts.test_samples,
            "data.size": counts.size,
            "model.width": settings.model.width or MODELS[settings.model.name].width,
            "model.cut": cut_of(settings),
            "clients.per_round": counts.per_round,
            "clients.samples": counts.samples_each if settings.data.partition == "iid" else settings.clients.samples,
            "train.steps_per_round": counts.steps,
            "attack.start_round": counts.start_round,
            "encryption.backend": installed_backends()[0] if backend == "auto" else backend,
        },
    )
