"""What `splitrange sweep` does, once its arguments are read."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from splitrange.errors import Interrupted, RunError
from splitrange_orchestrator.comparison.export import show_comparison, write_comparison, write_scores
from splitrange_orchestrator.console import Terminal, say
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.launch.slots import Slots, gpus_to_share, most_memory, usual_jobs
from splitrange_orchestrator.signals import StopSignals
from splitrange_orchestrator.sweep.earlier import continued, describe_outdated, keep_tables, outdated
from splitrange_orchestrator.sweep.folder import TABLE, Plan, PlannedRow, SweepFolder
from splitrange_orchestrator.sweep.grid import Grid
from splitrange_orchestrator.sweep.plan import Cell, cells_of_shard, check_cells, plan_cells, read_shard
from splitrange_orchestrator.sweep.progress import Progress
from splitrange_orchestrator.sweep.runner import Runner
from splitrange_orchestrator.units import counted

_NAMED_FAILURES = 5


def run_sweep(grid: Grid, out: Path, jobs: int | None, shard_text: str, *, is_dry: bool) -> None:
    shard, folder, console = read_shard(shard_text), SweepFolder(out), Terminal()
    folder.require_usable()
    cells, notes = continued(plan_cells(grid), folder)
    own, plan = cells_of_shard(cells, shard), _plan_of(grid, cells)
    waiting = [cell for cell in own if not folder.is_done(cell.fingerprint)]
    # Finished variants too, so that a run has the same share of the machine whenever it starts.
    experiments = check_cells(own) if waiting else {}
    if superseded := outdated(cells, folder):
        notes.append(describe_outdated(superseded))
    size = f"{counted(len(plan.rows), 'variant')} over {counted(len(plan.rows[0].runs), 'seed')}"
    share = f"This shard has {counted(len(own), 'run')}" if shard[1] > 1 else f"That is {counted(len(own), 'run')}"
    for line in (f"{grid.name}: {size}. {share}, with {len(own) - len(waiting):,} done.", *grid.notes, *notes):
        say(console, line)
    if is_dry:
        for cell in own:
            run = folder.run_of(cell.fingerprint)
            say(console, f"{run.result.status if run else 'new':12} {cell.name}")
    if waiting:
        checked = list(experiments.values())
        memory = most_memory(checked)
        jobs = min(jobs, len(own)) if jobs else usual_jobs(checked, memory, len(own))
    if is_dry:
        return
    if superseded:
        say(console, keep_tables(folder))
    failures = _run(waiting, len(own), experiments, jobs, folder, plan, console) if waiting and jobs else {}
    with folder.writing_tables(plan) as comparison:
        write_comparison(comparison, out, TABLE)
    show_comparison(comparison, console)
    say(console, f"\nTable: {out / TABLE}\nReport: {out / 'report.html'}")
    if failures:
        named = "".join(f"\n  - {name}: {why}" for name, why in list(failures.items())[:_NAMED_FAILURES])
        raise RunError(f"{len(failures)} of {counted(len(own), 'run')}. The same command tries them again.{named}")


def _run(
    waiting: Sequence[Cell],
    total: int,
    experiments: dict[str, Experiment],
    jobs: int,
    folder: SweepFolder,
    plan: Plan,
    console: Console,
) -> dict[str, str]:
    def write_table() -> None:
        with folder.writing_tables(plan) as comparison:
            write_scores(comparison, folder.path / TABLE)

    checked = list(experiments.values())
    slots, progress = Slots(jobs, gpus_to_share(checked)), Progress(waiting, total, experiments, jobs, console)
    say(console, f"Running {counted(jobs, 'run')} at a time, in {folder.path / 'runs'}.")
    write_table()
    runner = Runner(folder, slots, progress, write_table)
    try:
        with StopSignals() as signals, progress.shown():
            signals.run(runner.run(waiting))
    except Interrupted as error:
        raise Interrupted(error.number, " The same command goes on with the sweep.") from error
    return runner.failures


def _plan_of(grid: Grid, cells: Sequence[Cell]) -> Plan:
    rows = {
        it.name: PlannedRow(name=it.name, varied=it.varied, published=grid.published.get(it.name), runs={})
        for it in grid.variants()
    }
    for cell in cells:
        rows[cell.variant.name].runs[cell.settings.seed] = cell.fingerprint
    return Plan(name=grid.name, against=grid.against, rows=list(rows.values()))
