"""What `splitrange run` does, once its arguments are read."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from splitrange_orchestrator.experiment import Experiment, prepare
from splitrange_orchestrator.journal import Journal
from splitrange_orchestrator.run_folder import RunFolder, new_run_id, problems_with
from splitrange_orchestrator.schedule import Schedule
from splitrange_orchestrator.sites import read_site
from splitrange_orchestrator.supervisor import supervise
from splitrange_orchestrator.verdict import describe_plan, verdict
from splitrange_orchestrator.view import open_view, say, say_verdict
from splitrange_services.parties import split_address


def run_experiment(
    source: str, assignments: Sequence[str], out: Path | None, services: Path | None, metrics_address: str
) -> None:
    split_address(metrics_address)
    experiment = prepare(source, assignments, problems_with(out))
    schedule = Schedule(experiment)
    site = read_site(services, schedule.parties) if services else None
    run = new_run_id(experiment.name)
    folder = RunFolder(out or Path("runs", run))
    folder.write_settings(experiment.settings)
    journal = Journal(run, folder)

    console = Console()
    _introduce(experiment, console)
    say(console, f"Run folder: {folder.path}")
    dashboard, began = site.options.dashboard if site else "", time.time()
    say(console, f"Dashboard: {dashboard}/d/splitrange?var-run={run}\n" if dashboard else "")
    with open_view(experiment, console) as view:
        asyncio.run(supervise(experiment, schedule, site, metrics_address, journal, view))
        view.show_stage("writing the report")
        from splitrange_orchestrator.report.page import render_report  # matplotlib is slow to import

        folder.write(folder.report.name, render_report(experiment.name, experiment.settings, journal).encode())
        view.show_stage("done")
    say_verdict(console, verdict(experiment.settings, journal.result, journal.rounds))
    say(console, f"\nReport: {folder.report}")
    if dashboard:
        say(
            console,
            f"Dashboard: {dashboard}/d/splitrange?var-run={run}&from={began * 1000:.0f}&to={time.time() * 1000:.0f}",
        )


def dry_run(source: str, assignments: Sequence[str], out: Path | None) -> None:
    experiment, console = prepare(source, assignments, problems_with(out)), Console()
    _introduce(experiment, console)
    from splitrange_orchestrator.dry_run import show_dry_run  # imports torch, which mistakes do not wait for

    show_dry_run(experiment, console)


def _introduce(experiment: Experiment, console: Console) -> None:
    for line in (describe_plan(experiment.settings), *experiment.source.notes):
        say(console, line)
