"""A comparison as CSV files. Shares are 0 to 1, and columns are named as in result.json."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from splitrange_orchestrator.comparison.measures import COSTS, SCORES, Summary, measured, summary
from splitrange_orchestrator.comparison.rows import Comparison
from splitrange_orchestrator.results.predictions import as_text


def scores_csv(comparison: Comparison) -> bytes:
    """No time is in it, so a sweep that is stopped and started again gives the same bytes."""
    measures, keys = measured(SCORES, comparison.rows), _varied_keys(comparison)
    heads = [f"{measure.key}_{part}" for measure in measures for part in ("mean", "deviation")]
    lines = (
        [
            *(row.name, *(row.varied.get(key) for key in keys), len(row.completed), len(row.runs)),
            *(part for measure in measures for part in (summary(measure, row) or (None, None))[:2]),
        ]
        for row in comparison.rows
    )
    return _csv(["variant", *keys, "seeds", "seeds_planned", *heads], lines)


def runs_csv(comparison: Comparison, folder: Path) -> bytes:
    """A run's folder is given from `folder`."""
    measures, keys = measured([*SCORES, *COSTS], comparison.rows), _varied_keys(comparison)
    lines = (
        [
            *(row.name, *(row.varied.get(key) for key in keys), seed, run.result.status if run else "new"),
            *(measure.of(run.result) if run and run.is_completed else None for measure in measures),
            *((os.path.relpath(run.folder, folder), run.result.error) if run else (None, None)),
        ]
        for row in comparison.rows
        for seed, run in row.runs.items()
    )
    return _csv(["variant", *keys, "seed", "status", *(it.key for it in measures), "folder", "error"], lines)


def differences_csv(comparison: Comparison) -> bytes:
    lines = (
        [row.name, reference.name, measure.key, it.seeds, it.mean, it.deviation, *(it.interval or (None, None))]
        for row, reference in comparison.pairs()
        for measure in SCORES
        if (it := Summary.of(measure.differences(row, reference)))
    )
    return _csv(["variant", "against", "measure", "seeds", "mean", "deviation", "low", "high"], lines)


def _varied_keys(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(key for row in comparison.rows for key in row.varied))


def _csv(heads: Sequence[str], lines: Iterable[Sequence[object]]) -> bytes:
    def cell(value: object) -> object:
        return as_text(value) if isinstance(value, str) else f"{value:z.10g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, line) for line in (heads, *lines))
    return text.getvalue().encode(errors="replace")
