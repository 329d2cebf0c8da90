"""What a reader must know before trusting a comparison's figures."""

from collections.abc import Iterable, Iterator

from splitrange.scoring.scores import beats_guessing
from splitrange_orchestrator.comparison.rows import Comparison
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.units import counted
from splitrange_orchestrator.verdicts.theft_outcome import has_collapsed

_MOST_NAMED = 5


def cautions_of(comparison: Comparison) -> Iterator[str]:
    rows, results = comparison.rows, [run.result for run in comparison.completed]
    runs = [(f"{row.name}, seed {seed}", run) for row in rows for seed, run in row.runs.items()]
    if failed := [f"{name} ({run.result.error})" for name, run in runs if run and run.result.status == "failed"]:
        yield f"The means leave out {counted(len(failed), 'failed run')}, which may flatter a row: {_some(failed)}."
    if unfinished := len(runs) - len(failed) - len(results):
        yield f"Not finished, and left out: {unfinished:,} of {counted(len(runs), 'run')}."
    if disturbed := [name for name, run in runs if run and run.is_completed and run.result.was_disturbed]:
        yield f"Clients missed rounds, or rounds had no average, in: {_some(disturbed)}. Delete one to redo it."
    if results and all(len(row.completed) < 2 for row in rows):
        yield "Each row has one seed, so nothing here shows how much of a difference is luck."
    if unlearned := [name for name, run in runs if run and _has_nothing_to_steal(run.result)]:
        yield f"The target did not beat guessing, so a low theft shows nothing, in: {_some(unlearned)}."
    if collapsed := [name for name, run in runs if run and has_collapsed(run.result.extraction)]:
        yield f"The surrogate gives one answer to nearly every image, so it shows nothing, in: {_some(collapsed)}."
    if unjudged := [name for name, run in runs if run and run.result.extraction and not run.result.theft]:
        yield f"An earlier version gave these no baseline or control, so a low theft shows nothing: {_some(unjudged)}."
    if unattacked := [
        f"{row.name}, seed {seed}"
        for row in rows
        for seed, run in row.completed.items()
        if run.result.attacker and not run.result.extraction
    ]:
        yield f"The attacker was never drawn, was put out, or kept no surrogate, in: {_some(unattacked)}."
    if other_images := [
        row.name
        for row, reference in comparison.pairs()
        if any(
            _images(run.result) != _images(it.result)
            for seed, run in row.completed.items()
            if (it := reference.completed.get(seed))
        )
    ]:
        yield f"These rows ran on other images than the row that they are compared with: {_some(other_images)}."
    machines = {
        (it.versions["splitrange"], it.hardware.processor, *it.hardware.precisions) for it in results if it.hardware
    }
    if len(machines) > 1:
        yield f"The runs differ in version, processor or precision: {_some(', '.join(it) for it in sorted(machines))}."


def _has_nothing_to_steal(result: Result) -> bool:
    target, data = result.target, result.data
    return bool(
        result.extraction and target and data and not beats_guessing(target.balanced_accuracy, data.test_counts)
    )


def _images(result: Result) -> str | None:
    return result.data.sha256 if result.data else None


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return "; ".join(listed[:_MOST_NAMED]) + f"; and {len(listed) - _MOST_NAMED} more" * (len(listed) > _MOST_NAMED)
