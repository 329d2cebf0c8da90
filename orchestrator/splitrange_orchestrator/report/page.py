"""Filling the report's template."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from rich.filesize import decimal

from splitrange.errors import InputError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.report.analysis_charts import (
    drift_chart,
    mixtures_chart,
    spread_chart,
    transfer_chart,
    variance_chart,
)
from splitrange_orchestrator.report.charts import loss_chart, queries_chart, replies_chart, scores_chart
from splitrange_orchestrator.results.folder import name_in, write_whole
from splitrange_orchestrator.results.gallery import GENERATED, read_rows
from splitrange_orchestrator.results.stored_run import StoredRun, read_settings
from splitrange_orchestrator.results.tally import tally_traffic
from splitrange_orchestrator.units import counted, decibels, dimensions, duration, percent
from splitrange_orchestrator.verdicts.text import describe_plan, details, verdict
from splitrange_orchestrator.verdicts.theft_outcome import theft_in


def write_report(folder: Path, name: str | None = None, settings: Settings | None = None) -> list[str]:
    """The run's files are enough. Gives the verdict."""
    if not (run := StoredRun.read(folder)).is_completed:
        raise InputError(f"{folder} is {run.result.status}, so it has no scores; go on with it by `splitrange resume`")
    settings = settings or read_settings(folder / "settings.toml")
    report = folder / "report.html"
    write_whole(report, _render(name or name_in(run.result.run), settings, run).encode())
    return verdict(settings, run.result, run.rounds)


def _render(name: str, settings: Settings, run: StoredRun) -> str:
    result, rounds, pictures = run.result, run.rounds, read_rows(run.folder)
    labelled = rounds[: settings.training_rounds] if settings.is_inference else rounds
    return template("report.html.jinja").render(
        name=name,
        plan=describe_plan(settings),
        verdict=verdict(settings, result, rounds),
        details=details(settings, result),
        theft=theft_in(settings, result),
        result=result,
        rounds=rounds,
        traffic=tally_traffic(rounds),
        settings=settings,
        scores_chart=rounds and scores_chart(result, rounds),
        queries_chart=result.theft and result.theft.by_queries and queries_chart(settings, result, result.theft),
        loss_chart=labelled and loss_chart(result, labelled),
        replies_chart=rounds and settings.mode == "split" and replies_chart(result, rounds),
        drift_chart=result.extraction
        and settings.mode == "split"
        and rounds[1:]
        and rounds[0].drift
        and drift_chart(rounds),
        variance_chart=any(it.within_class for it in rounds) and variance_chart(rounds),
        mixtures_chart=result.analyses and mixtures_chart(result.analyses),
        spread_chart=result.analyses and spread_chart(result.analyses),
        transfer_chart=result.transfer and transfer_chart(result.transfer),
        image_columns=pictures.pop(GENERATED, []),
        gallery=pictures,
        settings_toml=(run.folder / "settings.toml").read_text("utf-8"),
    )


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("splitrange_orchestrator", "report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {it.__name__: it for it in (percent, duration, decibels, dimensions, counted)} | {
        "size": decimal
    }
    return environment.get_template(name)
