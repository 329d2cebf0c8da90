"""`splitrange deploy`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from splitrange.errors import InputError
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

app = typer.Typer(help="Write an experiment as files for Docker Compose or Kubernetes.", no_args_is_help=True)

Name = Annotated[str | None, Option(help="Keeps runs apart. Default: the preset's or the file's name.")]
Image = Annotated[str | None, Option(help="The image of every party. Default: splitrange:VERSION.")]
Cores = Annotated[int, Option(min=1, max=256, help="Threads for each service, or cores for each Pod of a sweep.")]
Gpus = Annotated[int, Option(min=0, max=16, help="GPUs for the split server and each client, or each Pod of a sweep.")]


@app.command()
def compose(
    out: NewFolder,
    source: Source = "demo",
    assignments: Assignments = None,
    name: Name = None,
    image: Image = None,
    cores: Cores = 1,
    gpus: Gpus = 0,
    plugins: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="A folder to put on every party's Python path.")
    ] = None,
    grafana_port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 3000,
    prometheus_port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 9090,
) -> None:
    """Write compose.yaml, with Prometheus and Grafana."""
    from splitrange_orchestrator.deploy.compose import ComposeProject, find_checkout
    from splitrange_orchestrator.deploy.deployment import Deployment
    from splitrange_orchestrator.deploy.files import write_files
    from splitrange_orchestrator.results.folder import problems_with

    with exit_statuses():
        problems = problems_with(out)
        if grafana_port == prometheus_port:
            problems.append(f"--grafana-port and --prometheus-port are both {grafana_port}; give each its own")
        if plugins:
            sys.path.append(str(plugins))  # as in the containers, so that a module's options are checked now
        deployment = Deployment.of(source, assignments or [], problems, name=name, image=image, cores=cores, gpus=gpus)
        checkout = None if image else find_checkout()
        if not (image or checkout):
            raise InputError("this is no checkout to build the image from; build it in one, and name it with --image")
        write_files(ComposeProject(deployment, out, checkout, plugins, grafana_port, prometheus_port).files(), out)
        typer.echo(f"Start it with: docker compose -f {shlex.quote(str(out / 'compose.yaml'))} up")


@app.command()
def k8s(
    out: NewFolder,
    source: Source = "demo",
    assignments: Assignments = None,
    name: Name = None,
    namespace: Annotated[str | None, Option(help="An existing namespace. Default: kubectl's current one.")] = None,
    image: Image = None,
    cores: Cores = 1,
    memory: Annotated[str | None, Option(help="Each Pod's request and limit. Default: 768Mi or 3Gi, no limit.")] = None,
    gpus: Gpus = 0,
    data_claim: Annotated[str | None, Option(help="A claim with the data and weights, mounted at /data.")] = None,
    plugins_claim: Annotated[str | None, Option(help="A claim to put on every party's Python path.")] = None,
    results_claim: Annotated[str | None, Option(help="An existing claim for the results. Default: a new one.")] = None,
    results_size: Annotated[str, Option(help="The size of that new claim.")] = "1Gi",
    scraper_namespace: Annotated[str, Option(help="Where the cluster's own Prometheus runs.")] = "monitoring",
    certificates: Annotated[bool, Option(help="Write the Secrets. Without them, the folder can be committed.")] = True,
    vary: Variations = None,
    variants: Variants = None,
    seeds: Seeds = None,
    against: Against = None,
    shards: Annotated[int | None, Option(min=1, help="A sweep's Pods in all. Default: one for each run.")] = None,
    parallel: Annotated[int, Option(min=1, help="A sweep's Pods at a time.")] = 8,
) -> None:
    """Write a kustomization of Jobs, and an overlay with Prometheus and Grafana; for a sweep, one Indexed Job."""
    from splitrange_orchestrator.deploy.cluster import ClusterOptions
    from splitrange_orchestrator.deploy.cluster_sweep import sweep_files
    from splitrange_orchestrator.deploy.deployment import Deployment
    from splitrange_orchestrator.deploy.files import write_files
    from splitrange_orchestrator.deploy.kubernetes import ClusterRun
    from splitrange_orchestrator.results.folder import problems_with
    from splitrange_orchestrator.sweep.grid import is_sweep, read_grid

    with exit_statuses():
        claims = {"data_claim": data_claim, "plugins_claim": plugins_claim, "results_claim": results_claim}
        options = ClusterOptions(
            namespace,
            memory,
            **claims,
            results_size=results_size,
            scraper_namespace=scraper_namespace,
            certificates=certificates,
        )
        problems = [*problems_with(out), *options.problems()]
        pods: dict[str, Any] = {"name": name, "image": image, "cores": cores, "gpus": gpus}
        submit = f"Submit it with: kubectl apply -k {shlex.quote(str(out))}"
        if vary or variants or seeds or shards or is_sweep(source):
            grid = read_grid(source, assignments or [], vary or [], variants or [], seeds, against)
            write_files(sweep_files(grid, options, problems, **pods, shards=shards, parallel=parallel), out)
            typer.echo("\n".join([*grid.notes, *options.notes(is_sweep=True), submit]))
            return
        write_files(ClusterRun(Deployment.of(source, assignments or [], problems, **pods), options).files(), out)
        typer.echo("\n".join([*options.notes(is_sweep=False), submit]))
        typer.echo(f"With Prometheus and Grafana: kubectl apply -k {shlex.quote(str(out / 'monitoring'))}")
