"""What `splitrange report` does, once its arguments are read."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splitrange.errors import InputError
from splitrange_orchestrator.comparison.export import show_comparison, write_comparison
from splitrange_orchestrator.comparison.grouping import rows_of
from splitrange_orchestrator.comparison.rows import FIRST, Comparison, Row, reference_problems
from splitrange_orchestrator.console import Terminal, say, say_verdict
from splitrange_orchestrator.results.folder import name_in, new_run_id, problems_with
from splitrange_orchestrator.results.stored_run import StoredRun, is_run
from splitrange_orchestrator.sweep.folder import PLAN, TABLE, Plan, SweepFolder

_SCORES = "scores.csv"


def make_report(folders: Sequence[Path], out: Path | None, against: str | None) -> None:
    console, only = Terminal(), folders[0] if len(folders) == 1 and out is None else None
    if only and is_run(only):
        from splitrange_orchestrator.report.page import write_report  # matplotlib is slow to import

        say_verdict(console, write_report(only))
    elif only and os.path.isfile(only / "audit.json"):
        from splitrange_orchestrator.audit.page import write_audit_report

        say_verdict(console, write_audit_report(only))
    elif only and os.path.isfile(only / PLAN):
        with SweepFolder(only).writing_tables(Plan.read(only)) as own:
            write_comparison(comparison := _against(own, against), only, TABLE)
        show_comparison(comparison, console)
    else:
        if problems_with(out) and out and not os.path.isfile(out / _SCORES):
            raise InputError(f"--out {out} is neither empty nor an earlier comparison's folder; name a new folder")
        comparison, only = _against(_gather(folders), against), out or Path("runs", new_run_id("report"))
        write_comparison(comparison, only, _SCORES)
        show_comparison(comparison, console)
    say(console, f"\nReport: {only / 'report.html'}")


def _against(comparison: Comparison, against: str | None) -> Comparison:
    chosen = against or comparison.against
    if problems := list(reference_problems(chosen, [row.name for row in comparison.rows])):
        raise InputError(*problems)
    return replace(comparison, against=chosen)


def _gather(folders: Sequence[Path]) -> Comparison:
    """A sweep keeps its own rows. Other runs make rows by their settings, and follow."""
    sweeps: dict[Path, Comparison] = {}
    runs: dict[Path, StoredRun] = {}
    for folder in folders:
        if os.path.isfile(folder / PLAN):
            sweeps[folder.resolve()] = SweepFolder(folder).comparison(Plan.read(folder))
        elif found := _runs_in(folder):
            runs |= {it.resolve(): StoredRun.read(it) for it in found}
        else:
            why = "holds no run and no sweep" if os.path.isdir(folder) else "is no folder"
            raise InputError(f"{folder} {why}; name the folder that `splitrange run` or `splitrange sweep` wrote")
    rows: list[Row] = []
    short_names = Counter(folder.name for folder in sweeps)
    for folder, sweep in sweeps.items():
        where = f"{folder.name if short_names[folder.name] == 1 else folder}: " * (len(sweeps) + bool(runs) > 1)
        rows += [replace(row, name=where + row.name) for row in sweep.rows]
    rows += rows_of(list(runs.values()))
    names = dict.fromkeys([*(it.name for it in sweeps.values()), *(name_in(it.result.run) for it in runs.values())])
    against = next(iter(sweeps.values())).against if len(sweeps) == 1 and not runs else FIRST
    if not (comparison := Comparison(", ".join(list(names)[:4]), rows, against)).completed:
        raise InputError("none of these runs has completed, so there are no scores to compare")
    return comparison


def _runs_in(folder: Path) -> list[Path]:
    if is_run(folder):
        return [folder]
    return sorted(file.parent for pattern in ("*", "runs/*") for file in folder.glob(f"{pattern}/result.json"))
