"""Going on with a sweep after its version, settings, data or code have changed, and losing nothing of it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import count

from splitrange.errors import InputError
from splitrange.settings.loading import Values, flatten, with_values
from splitrange.settings.schema import Settings
from splitrange.settings.writing import as_typed
from splitrange_orchestrator.experiment.fingerprints import Fingerprints, counts_for_result
from splitrange_orchestrator.results.stored_run import StoredRun
from splitrange_orchestrator.sweep.folder import PLAN, Plan, SweepFolder
from splitrange_orchestrator.sweep.plan import Cell
from splitrange_orchestrator.units import counted

_FIRST_RELEASE = "0.6.0"
_TABLES = ("*.csv", "report.*", PLAN, "tables/*", "figures/*")


def continued(cells: Sequence[Cell], folder: SweepFolder) -> tuple[list[Cell], list[str]]:
    """Cells that an earlier version began keep their runs. Also gives what to tell the user."""
    releases = ({_FIRST_RELEASE} | set(folder.releases())) - {version("splitrange")} if folder.has_runs else set()
    for release in sorted(releases):
        fingerprints, now = Fingerprints(release), Fingerprints()
        names = [_fingerprint_under(release, fingerprints, cell.settings) for cell in cells]
        if not (begun := {it for it in names if folder.run_of(it)}):
            continue
        kept, pinned = [], set[str]()
        for cell, name in zip(cells, names, strict=True):
            defaults = _defaults_of(release, cell.settings)
            pinned |= {f"{key} = {value}" for key, value in defaults.items()}
            current = now.of(settings := with_values(cell.settings, defaults))
            variant = cell.variant._replace(values=cell.variant.values | defaults)
            kept.append(Cell(variant, settings, name if name in begun else current, current))
        notes = [
            f"splitrange {release} began {counted(len(begun), 'run')} of this sweep, and this is "
            f"{version('splitrange')}. They are kept; the changelog says what differs. A new --out plays all anew."
        ]
        if pinned:
            notes.append(f"So that all runs compare, the others keep its defaults: {', '.join(sorted(pinned))}.")
        return kept, notes
    return list(cells), []


def _fingerprint_under(release: str, fingerprints: Fingerprints, settings: Settings) -> str:
    if release != _FIRST_RELEASE:
        return fingerprints.of(settings)
    weights = {"attack.weights": settings.attack.weights_file or "none"}
    return fingerprints.of(with_values(settings, weights), without=["attack.control"])


def _defaults_of(release: str, settings: Settings) -> Values:
    """What `auto` came to then, where that has changed."""
    attack, defaults = settings.attack, Values()
    if release == _FIRST_RELEASE and settings.mode == "split":
        if attack.start_round is None and attack.queries is None and attack.name != "none" and settings.rounds > 1:
            defaults["attack.start_round"] = 2
        if attack.weights == "auto":
            defaults["attack.weights"] = "none"
    return defaults


def outdated(cells: Sequence[Cell], folder: SweepFolder) -> list[tuple[Cell, StoredRun]]:
    """The cells whose finished runs are about to leave the tables."""
    with suppress(InputError, OSError):
        before = {(row.name, seed): run for row in Plan.read(folder.path).rows for seed, run in row.runs.items()}
        pairs = ((it, before.get((it.variant.name, it.settings.seed), it.fingerprint)) for it in cells)
        runs = ((it, folder.run_of(name)) for it, name in pairs if name != it.fingerprint)
        return [(it, run) for it, run in runs if run and run.is_completed and not folder.is_done(it.fingerprint)]
    return []


def describe_outdated(runs: Sequence[tuple[Cell, StoredRun]]) -> str:
    changes = sorted({change for cell, run in runs for change in _changes(cell.settings, run)})
    what = ", ".join(changes) or "the images, the weights, the code or a default"
    return f"{counted(len(runs), 'finished run')} must be played again, as this has changed: {what}."


def _changes(settings: Settings, run: StoredRun) -> Iterator[str]:
    for key, value in flatten(settings.model_dump(mode="json")).items():
        if counts_for_result(key) and value not in ("auto", "all") and value != run.values.get(key, value):
            yield f"{key} ({as_typed(run.values[key])} to {as_typed(value)})"


def keep_tables(folder: SweepFolder) -> str:
    """Copies them before they are written anew, and says where to."""
    copies = next(it for number in count(1) if not (it := folder.path / "earlier" / str(number)).exists())
    for file in (file for pattern in _TABLES for file in folder.path.glob(pattern)):
        (copy := copies / file.relative_to(folder.path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy)
    return f"Their folders are kept, and the tables so far are in {copies}."
