"""The command line. Each command imports what it needs, so that help and mistakes do not wait for torch."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from splitrange.errors import InputError
from splitrange_orchestrator.cli import deploy
from splitrange_orchestrator.cli.options import (
    Against,
    Assignments,
    NewFolder,
    Seeds,
    Source,
    Variants,
    Variations,
    exit_statuses,
)
from splitrange_orchestrator.presets import PRESETS, describe
from splitrange_services.parties import SERVICE_CLASSES, Role, client_names, role_of, split_address
from splitrange_services.runtime.tuning import TUNING, tune_process

app = typer.Typer(
    help="A test range for split and federated learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(deploy.app, name="deploy")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"splitrange {version('splitrange')}")
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    tune_process()


OptionalFolder = Annotated[Path | None, Option(metavar="DIR", help="A new or empty folder. Default: one under runs/.")]
Services = Annotated[Path | None, Option(metavar="FILE", help="Use the running services that this TOML file lists.")]
MetricsAddress = Annotated[
    str, Option("--metrics", metavar="HOST:PORT", help="Where to serve /metrics; 0 is any port.")
]


@app.command()
def run(
    source: Source = "demo",
    assignments: Assignments = None,
    out: OptionalFolder = None,
    services: Services = None,
    metrics_address: MetricsAddress = "127.0.0.1:0",
    launch: Annotated[
        str | None,
        Option(metavar="ID", help="With --services: go on with the run of this ID and these certificates."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check everything, print the counts, the cuts and the cost, and start nothing.")
    ] = False,
) -> None:
    """Start the services, train, attack, score, write the report, and stop the services."""
    from splitrange_orchestrator.experiment.request import read_request
    from splitrange_orchestrator.runner import start

    with exit_statuses():
        request = read_request(source, assignments or [])
        if dry_run:
            start.dry_run(request, out)
        else:
            start.run_experiment(request, out, services, metrics_address, launch)


@app.command()
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run that did not complete.")],
    services: Services = None,
    metrics_address: MetricsAddress = "127.0.0.1:0",
) -> None:
    """Go on with a run from its last checkpoint."""
    from splitrange_orchestrator.runner.start import resume_experiment

    with exit_statuses():
        resume_experiment(folder, services, metrics_address)


@app.command()
def sweep(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or a sweep's, to go on with it.")],
    source: Annotated[str, Argument(help="A study, a preset or a TOML file.")] = "demo",
    vary: Variations = None,
    variants: Variants = None,
    assignments: Assignments = None,
    seeds: Seeds = None,
    against: Against = None,
    jobs: Annotated[
        int | None, Option(min=1, max=1024, help="Runs at a time. Default: one a GPU, or as cores and memory allow.")
    ] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Take only share I of N, counted from 0 or from 1.")] = "0/1",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check everything, list the runs and their state, and start nothing.")
    ] = False,
) -> None:
    """Run a grid of settings over seeds, and compare. Run again, it goes on where it stopped."""
    from splitrange_orchestrator.sweep.command import run_sweep
    from splitrange_orchestrator.sweep.grid import read_grid

    with exit_statuses():
        grid = read_grid(source, assignments or [], vary or [], variants or [], seeds, against)
        run_sweep(grid, out, jobs, shard, is_dry=dry_run)


@app.command("report")
def report_command(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, sweeps, folders of runs, or one audit.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where a comparison goes. Default: a sweep's own, or one under runs/.")
    ] = None,
    against: Against = None,
) -> None:
    """Rebuild one report, or compare runs: as HTML, CSV, Markdown, LaTeX and PDF figures."""
    from splitrange_orchestrator.cli.report import make_report

    with exit_statuses():
        make_report(folders, out, against)


@app.command()
def studies(name: Annotated[str | None, Argument(help="The study to print.")] = None) -> None:
    """List the papers' experiments, for `splitrange sweep`, or print one as TOML to start from."""
    from splitrange_orchestrator.studies import STUDIES, describe_study, study_as_toml

    with exit_statuses():
        if name is None:
            width = max(map(len, STUDIES))
            typer.echo("\n".join(f"{study:{width}}  {describe_study(study)}" for study in STUDIES))
        elif name in STUDIES:
            typer.echo(study_as_toml(name).encode(), nl=False)
        else:
            raise InputError(f"{name} is not a study; the studies are: {', '.join(STUDIES)}")


@app.command()
def audit(
    source: Source = "demo",
    assignments: Assignments = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new or empty folder, or an audit's, to go on with it.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check everything, print the plan and its time, and start nothing.")
    ] = False,
) -> None:
    """Find what a model leaks, and what to switch on. Exits with 3 unless one setting meets every limit."""
    from splitrange_orchestrator.audit.command import run_audit

    with exit_statuses():
        if not run_audit(source, assignments or [], out, is_dry=dry_run):
            raise typer.Exit(3)


@app.command("check")
def check_command(
    name: Annotated[str, Argument(help="An attack or a defence: file.py:Class, module:Class, or a built-in name.")],
    assignments: Assignments = None,
) -> None:
    """Try an attack or a defence against the contract, in tiny runs."""
    from splitrange_orchestrator.cli.check import check_contract

    with exit_statuses():
        check_contract(name, assignments or [])


@app.command()
def presets(name: Annotated[str | None, Argument(help="The preset to print.")] = None) -> None:
    """List the presets, or print one as TOML to start from."""
    from splitrange.settings.loading import read_file, validate
    from splitrange.settings.writing import to_toml

    with exit_statuses():
        if name is None:
            width = max(map(len, PRESETS))
            typer.echo("\n".join(f"{preset:{width}}  {describe(preset)}" for preset in PRESETS))
        elif name in PRESETS:
            typer.echo(f"# {describe(name)}\n\n{to_toml(validate(read_file(PRESETS[name]))[0])}".encode(), nl=False)
        else:
            raise InputError(f"{name} is not a preset; the presets are: {', '.join(PRESETS)}")


@app.command()
def serve(
    role: Annotated[str, Argument(help=f"One of: {', '.join(SERVICE_CLASSES)}.")],
    credentials: Annotated[Path, Option(metavar="DIR", help="This party's folder from `splitrange certificates`.")],
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to serve gRPC; 0 is any port.")] = "127.0.0.1:0",
    metrics_address: MetricsAddress = "127.0.0.1:0",
    threads: Annotated[int | None, Option(min=1, help="Threads for torch. Default: every usable core.")] = None,
    lease: Annotated[
        int | None,
        Option(min=5, metavar="SECONDS", help="Exit when a run ends, or after this long without its orchestrator."),
    ] = None,
    gpu: Annotated[bool, Option("--gpu", help="Refuse to start unless torch can compute on a GPU here.")] = False,
) -> None:
    """Start one blank service, for `splitrange run --services` to use."""
    from splitrange_orchestrator.launch.cores import usable_cores
    from splitrange_services.security.certificates import Credentials

    with exit_statuses():
        if role not in SERVICE_CLASSES:
            raise InputError(f"{role} is not a service's role; choose one of: {', '.join(SERVICE_CLASSES)}")
        for address in (listen, metrics_address):
            split_address(address)
        identity = Credentials.load(credentials, Role(role))
        if not TUNING.keys() <= os.environ.keys():
            # The allocator reads its variables only as a process starts.
            os.execve(sys.executable, sys.orig_argv, TUNING | os.environ)
        from splitrange.compute.gpus import gpu_problem
        from splitrange_services.runtime.serve import serve as serve_until_stopped

        if gpu and (problem := gpu_problem()):
            raise InputError(f"--gpu was given, but {problem}")
        asyncio.run(
            serve_until_stopped(Role(role), identity, listen, metrics_address, threads or usable_cores(), lease)
        )


@app.command()
def certificates(
    out: NewFolder,
    clients: Annotated[int, Option(min=1, max=1000, help="Clients, the attacker included.")] = 5,
    volumes: Annotated[
        bool, Option("--volumes", help="DIR holds a container volume for each party: renew each, for any user in it.")
    ] = False,
) -> None:
    """Make a folder of certificates for each party, for `splitrange serve`."""
    from splitrange_orchestrator.results.folder import problems_with
    from splitrange_services.security.certificates import AUTHORITY_VOLUME, issue_credentials, kept_authority

    with exit_statuses():
        if volumes:
            names = [folder.name for folder in out.iterdir() if role_of(folder.name)]
        elif problems := problems_with(out):
            raise InputError(*problems)
        else:
            names = [*(role for role in Role if role is not Role.CLIENT), *client_names(clients)]
        # A service that still runs from the last `up` trusts only that one's authority.
        authority = kept_authority(out / AUTHORITY_VOLUME) if volumes and (out / AUTHORITY_VOLUME).is_dir() else None
        for name, credentials in issue_credentials(names, authority).items():
            credentials.save(out / name, 0o644 if volumes else 0o600)
        typer.echo(f"Wrote {len(names)} folders to {out}. Give each party its own, and no other.")
