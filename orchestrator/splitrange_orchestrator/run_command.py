"""What `splitrange run` does, once its arguments are read."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from splitrange_orchestrator.experiment import prepare
from splitrange_orchestrator.journal import Journal
from splitrange_orchestrator.run_folder import RunFolder, new_run_id, problems_with
from splitrange_orchestrator.schedule import Schedule
from splitrange_orchestrator.sites import read_site
from splitrange_orchestrator.supervisor import supervise
from splitrange_orchestrator.verdict import describe_plan, verdict
from splitrange_orchestrator.view import open_view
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

    def say(text: str, style: str = "") -> None:
        console.print(Text(text, style), soft_wrap=not console.is_terminal)

    say(describe_plan(experiment.settings))
    say(f"Run folder: {folder.path}")
    dashboard, began = site.options.dashboard if site else "", time.time()
    say(f"Dashboard: {dashboard}/d/splitrange?var-run={run}\n" if dashboard else "")
    with open_view(experiment, console) as view:
        asyncio.run(supervise(experiment, schedule, site, metrics_address, journal, view))
        view.show_stage("writing the report")
        from splitrange_orchestrator.report.page import render_report  # matplotlib is slow to import

        folder.write(folder.report.name, render_report(experiment.name, experiment.settings, journal).encode())
        view.show_stage("done")
    headline, *rest = verdict(experiment.settings, journal.result, journal.rounds)
    say(f"\n{headline}", "bold")
    say(" ".join(rest) if console.is_terminal else "\n".join(rest))
    say(f"\nReport: {folder.report}")
    if dashboard:
        say(f"Dashboard: {dashboard}/d/splitrange?var-run={run}&from={began * 1000:.0f}&to={time.time() * 1000:.0f}")
