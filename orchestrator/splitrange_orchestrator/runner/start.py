"""What `splitrange run` and `splitrange resume` do, once their arguments are read."""

import shlex
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from rich.console import Console

from splitrange.errors import InputError, Interrupted, RunError
from splitrange.settings.plugins import blaming_plugins
from splitrange_orchestrator.console import Terminal, open_view, say, say_verdict
from splitrange_orchestrator.experiment.data_summary import describe_images
from splitrange_orchestrator.experiment.prepare import Experiment, prepare_request
from splitrange_orchestrator.experiment.request import Request, read_request
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.launch.endpoints import Endpoints, read_endpoints
from splitrange_orchestrator.launch.relaunch import earlier_run, mark_of
from splitrange_orchestrator.results.checkpoints import Checkpoints
from splitrange_orchestrator.results.folder import RunFolder, name_in, new_run_id, problems_with
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.results.stored_run import is_run, read_result
from splitrange_orchestrator.results.writer import ResultWriter
from splitrange_orchestrator.runner.resumption import resume
from splitrange_orchestrator.runner.supervisor import launch_and_run
from splitrange_orchestrator.signals import StopSignals
from splitrange_orchestrator.verdicts.text import describe_plan, verdict
from splitrange_services.parties import split_address

_ANY_PORT = "127.0.0.1:0"


def run_experiment(
    request: Request,
    out: Path | None,
    services: Path | None = None,
    metrics_address: str = _ANY_PORT,
    launch: str | None = None,
) -> Path:
    split_address(metrics_address)
    if launch and not services:
        raise InputError("--launch needs --services; a local run goes on by `splitrange resume`")
    if services and launch and (begun := earlier_run(read_endpoints(services, [], launch), out)):
        if (earlier := read_result(begun)).status == "failed":  # it would only fail again, and its services are gone
            raise RunError(f"{earlier.error}")
        return resume_experiment(begun, services, metrics_address, request, launch)
    experiment = prepare_request(request, problems_with(out))
    schedule = Schedule(experiment)
    endpoints = read_endpoints(services, schedule.parties, launch) if services else None
    run = new_run_id(experiment.name)
    with StopSignals() as signals, closing(RunFolder(out or Path("runs", run))) as folder:
        try:
            if endpoints and launch:
                (folder.logs / mark_of(endpoints)).touch()
            folder.write_settings(experiment.settings)
            writer = ResultWriter(Result(run=run), folder)
        except OSError:
            folder.discard()
            raise
        try:
            _run(experiment, schedule, endpoints, metrics_address, writer, signals)
        except InputError:
            if writer.result.data is None:  # it was refused before any service had started
                folder.discard()
            raise
    return folder.path


def resume_experiment(
    out: Path,
    services: Path | None = None,
    metrics_address: str = _ANY_PORT,
    request: Request | None = None,
    launch: str | None = None,
) -> Path:
    """A sweep gives its own `request`, in which the data and the code may have moved."""
    split_address(metrics_address)
    if not is_run(out):
        raise InputError(f"{out} is no run's folder, as it has no result.json; a sweep goes on by its own command")
    with closing(RunFolder(out, exists=True)) as folder:
        if (earlier := read_result(out)).status == "completed":
            from splitrange_orchestrator.report.page import write_report  # matplotlib is slow to import

            Checkpoints(out).clear()
            if not folder.report.exists():
                write_report(out)
            say(Terminal(), f"The run is already complete.\nReport: {folder.report}")
            return out
        request = request or read_request(str(out / "settings.toml"), [])._replace(name=name_in(earlier.run))
        experiment = prepare_request(request)
        schedule = Schedule(experiment)
        endpoints = read_endpoints(services, schedule.parties, launch) if services else None
        with StopSignals() as signals:
            writer = resume(folder, earlier, experiment, schedule, partial(say, Terminal()))
            _run(experiment, schedule, endpoints, metrics_address, writer, signals)
    return out


def dry_run(request: Request, out: Path | None) -> None:
    experiment, console = prepare_request(request, problems_with(out)), Terminal()
    _introduce(experiment, console)
    from splitrange_orchestrator.runner.dry_run import show_dry_run  # imports torch, which mistakes do not wait for

    with blaming_plugins():
        show_dry_run(experiment, console)


def _run(
    experiment: Experiment,
    schedule: Schedule,
    endpoints: Endpoints | None,
    metrics_address: str,
    writer: ResultWriter,
    signals: StopSignals,
) -> None:
    console, folder, run = Terminal(), writer.folder, writer.result.run
    began = time.time()
    with writer.recording_failure(), ExitStack() as stack:
        _introduce(experiment, console)
        say(console, f"Run folder: {folder.path}\n")
        view = stack.enter_context(open_view(experiment, console))
        try:
            signals.run(launch_and_run(experiment, schedule, endpoints, metrics_address, writer, view))
        except Interrupted as error:
            if writer.result.status != "completed":
                advice = f" To go on: splitrange resume {shlex.quote(str(folder.path))}"
                raise Interrupted(error.number, advice) from error
        Checkpoints(folder.path).clear()
        view.show_stage("writing the report")
        from splitrange_orchestrator.report.page import write_report  # matplotlib is slow to import

        write_report(folder.path, experiment.name, experiment.settings)
        view.show_stage("done")
    say_verdict(console, verdict(experiment.settings, writer.result, writer.rounds))
    say(console, f"\nReport: {folder.report}")
    if endpoints and endpoints.options.dashboard:
        window = f"from={began * 1000:.0f}&to={time.time() * 1000:.0f}"
        say(console, f"Dashboard: {endpoints.options.dashboard_of(run)}&{window}")


def _introduce(experiment: Experiment, console: Console) -> None:
    for line in (describe_plan(experiment.settings), *describe_images(experiment)):
        say(console, line)
