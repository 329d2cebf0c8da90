"""Filling the report's template."""

import base64

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from rich.filesize import decimal

from splitrange.data.dataset import Pixels
from splitrange.settings.schema import Settings
from splitrange_orchestrator.journal import Journal
from splitrange_orchestrator.report.analysis_charts import drift_chart, mixtures_chart, spread_chart, transfer_chart
from splitrange_orchestrator.report.charts import loss_chart, replies_chart, scores_chart
from splitrange_orchestrator.report.pictures import png
from splitrange_orchestrator.tally import tally_traffic
from splitrange_orchestrator.units import decibels, dimensions, duration, percent
from splitrange_orchestrator.verdict import describe_plan, verdict

_MOST_SHOWN = 16


def render_report(name: str, settings: Settings, journal: Journal) -> str:
    result, rounds, images = journal.result, journal.rounds, journal.generated_images
    return template("report.html.jinja").render(
        name=name,
        plan=describe_plan(settings),
        verdict=verdict(settings, result, rounds),
        result=result,
        rounds=rounds,
        traffic=tally_traffic(rounds),
        settings=settings,
        scores_chart=rounds and scores_chart(result, rounds),
        loss_chart=rounds and loss_chart(result, rounds),
        replies_chart=rounds and settings.mode == "split" and replies_chart(result, rounds),
        drift_chart=result.extraction and rounds[1:] and drift_chart(rounds),
        mixtures_chart=result.analyses and mixtures_chart(result.analyses),
        spread_chart=result.analyses and spread_chart(result.analyses),
        transfer_chart=result.transfer and transfer_chart(result.transfer),
        gallery={name: list(map(_png, row[:_MOST_SHOWN])) for name, row in journal.inversion_images.items()},
        image_columns=[] if images is None else [_png(np.concatenate(column)) for column in images.swapaxes(0, 1)],
        settings_toml=(journal.folder.path / "settings.toml").read_text("utf-8"),
    )


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("splitrange_orchestrator", "report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {it.__name__: it for it in (percent, duration, decibels, dimensions)} | {"size": decimal}
    return environment.get_template(name)


def _png(pixels: Pixels) -> str:
    return base64.b64encode(png(pixels)).decode()
