"""A comparison's tables as people read them, in no format yet."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from splitrange_orchestrator.comparison.measures import (
    ALONE,
    CONFIDENCE,
    COSTS,
    EPSILON,
    FIDELITY,
    FLOOR_PSNR,
    GAIN,
    LABEL_PSNR,
    LIKENESS,
    NAIVE_PSNR,
    PICKED_OUT,
    PSNR,
    QUERIES,
    SHARE,
    SIDE_EFFECTS,
    STOLEN,
    Accuracies,
    Measure,
    Summary,
    measured,
    summary,
)
from splitrange_orchestrator.comparison.rows import PREVIOUS, Comparison, Row
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.verdicts.leak_outcome import judge_leak
from splitrange_orchestrator.verdicts.theft_text import WORTH_RELABELLING

Column = tuple[str, Callable[[Row], str]]

_SPREAD = "Mean ± sample deviation over the seeds."


class Table(NamedTuple):
    """The first column is of names, and the others are of figures."""

    name: str
    title: str
    caption: str
    heads: list[str]
    rows: list[list[str]]


def tables_of(comparison: Comparison) -> list[Table]:
    """The scores come first."""
    has_theft = bool(measured([Accuracies.of(is_balanced=False).surrogate], comparison.rows))
    has_leak = bool(measured([PSNR], comparison.rows))
    tables = [_theft(comparison, with_published=has_theft or not has_leak)]
    tables += [_leaks(comparison, with_published=not has_theft)] * has_leak
    if comparison.completed:
        tables += [*_differences(comparison), _costs(comparison)]
    return tables


def _theft(comparison: Comparison, *, with_published: bool) -> Table:
    target, surrogate, floor, relabelled = Accuracies.of(is_balanced=comparison.is_balanced)
    results = [run.result for run in comparison.completed]
    gains = ((relabelled.of(it) or 0) - (surrogate.of(it) or 0) for it in results)
    measures = [target, surrogate, FIDELITY, *[relabelled] * any(it > WORTH_RELABELLING for it in gains), floor]
    caption = (
        "Per cent of the test images" + "; the classes are unequal, so accuracy is balanced" * comparison.is_balanced
    )
    caption += f". {_SPREAD}"
    if measured([floor], comparison.rows):
        caption += " The silent thief has a few real images, and sends no queries."
    columns = _columns(measures, comparison)
    if measured([STOLEN], comparison.rows):
        caption += (
            " Stolen is the most that the worst thief gets by any means, Alone what it gets without taking part, and "
            "Share how much that is of what there was to steal."
        )
        columns += _columns([STOLEN, ALONE, SHARE], comparison)
        columns += [_outcomes(lambda result: result.theft.outcome if result.theft else None)]
    columns += [*_columns(SIDE_EFFECTS, comparison), *_published(comparison) * with_published]
    title = "Accuracy and theft" if measured([surrogate], comparison.rows) else "Accuracy"
    return _table("theft", title, caption, comparison.rows, columns)


def _leaks(comparison: Comparison, *, with_published: bool) -> Table:
    columns = _columns([PSNR, NAIVE_PSNR, LABEL_PSNR, FLOOR_PSNR, GAIN, PICKED_OUT, *LIKENESS, EPSILON], comparison)
    caption = f"PSNR in dB, and the strongest attacker's SSIM and MSE, on images of 0 to 1. {_SPREAD}"
    caption += " The blind guess is the average image."
    outcomes = _outcomes(lambda result: judge_leak(result.inversion)[0] if result.inversion else None)
    columns += [outcomes, *_published(comparison) * with_published]
    return _table("leaks", "What leaked", caption, comparison.rows, columns)


def _outcomes(outcome_of: Callable[[Result], str | None]) -> Column:
    def cell(row: Row) -> str:
        counts = Counter(it for run in row.completed.values() if (it := outcome_of(run.result)))
        is_one = list(counts.values()) == [len(row.completed)]
        return ", ".join(outcome if is_one else f"{count} {outcome}" for outcome, count in counts.most_common())

    return "Outcome", cell


def _costs(comparison: Comparison) -> Table:
    caption = f"Encryption is of one round. Times are of runs that may have shared a machine. {_SPREAD}"
    return _table("costs", "Costs", caption, comparison.rows, _columns([QUERIES, *COSTS], comparison))


def _differences(comparison: Comparison) -> Iterator[Table]:
    if not (pairs := comparison.pairs()):
        return
    target, surrogate, *_ = Accuracies.of(is_balanced=comparison.is_balanced)
    measures = measured([target, surrogate, FIDELITY, PSNR, NAIVE_PSNR], comparison.rows)

    def cells(row: Row, reference: Row) -> list[str]:
        seeds = len(row.completed.keys() & reference.completed.keys())
        paired = [(measure, Summary.of(measure.differences(row, reference))) for measure in measures]
        figures = [
            _figure(measure, it, seeds, sign="+") + "†" * bool(it and it.excludes_zero) for measure, it in paired
        ]
        return [row.name, str(seeds), *figures]

    reference = "the row above it" if comparison.against == PREVIOUS else f"“{pairs[0][1].name}”"
    caption = (
        f"Each row minus {reference}, seed by seed, in points or dB. {_SPREAD} "
        f"† marks a {CONFIDENCE:.0%} t interval that excludes 0, with no allowance for the number of rows."
    )
    heads = ["Variant", "Seeds", *(measure.title for measure in measures)]
    yield Table("differences", "Paired differences", caption, heads, [cells(*pair) for pair in pairs])


def _table(name: str, title: str, caption: str, rows: Sequence[Row], columns: Sequence[Column]) -> Table:
    def seeds(row: Row) -> str:
        return f"{len(row.completed)}" + f" of {len(row.runs)}" * (len(row.completed) < len(row.runs))

    cells = [[row.name, seeds(row), *(cell(row) for _, cell in columns)] for row in rows]
    if "Paper" in (heads := [head for head, _ in columns]):
        caption += " The paper's figure is of its own, full size."
    return Table(name, title, caption, ["Variant", "Seeds", *heads], cells)


def _columns(measures: Sequence[Measure], comparison: Comparison) -> list[Column]:
    def column(measure: Measure) -> Column:
        return measure.title, lambda row: _figure(measure, summary(measure, row), len(row.completed))

    return list(map(column, measured(measures, comparison.rows)))


def _published(comparison: Comparison) -> list[Column]:
    return [("Paper", lambda row: row.published or "")] if any(row.published for row in comparison.rows) else []


def _figure(measure: Measure, it: Summary | None, seeds: int, sign: str = "") -> str:
    if it is None:
        return ""
    text = f"{it.mean * measure.scale:{sign}z,.{measure.decimals}f}".replace("-", "−")
    if it.deviation is not None:
        text += f" ± {it.deviation * measure.scale:,.{measure.decimals}f}"
    return text + f" ({it.seeds} of {seeds})" * (it.seeds < seeds)
