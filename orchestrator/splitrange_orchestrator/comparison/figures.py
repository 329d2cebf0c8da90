"""A comparison's figures, at the width of a paper's text."""

import itertools
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from splitrange_orchestrator.comparison.measures import (
    FLOOR_PSNR,
    GAIN,
    NAIVE_PSNR,
    PSNR,
    STOLEN,
    Accuracies,
    Measure,
    Summary,
    measured,
    summary,
)
from splitrange_orchestrator.comparison.rows import Comparison, Row
from splitrange_orchestrator.report.drawing import ATTACKER, FIDELITY, HONEST, MUTED, style
from splitrange_orchestrator.results.stored_run import StoredRun

_WIDTH = 6.5
_COLOURS = (HONEST, ATTACKER, "#009e73", "#cc79a7", FIDELITY, "#56b4e9", "#000000")
_MARKERS, _DASHES = "osD^vPX", ("-", "--", ":")
_MOST_SERIES, _MOST_ROWS = 14, 60
_LONGEST_NAME, _LEGEND_LETTERS = 96, 112
# More than this between the ends of an axis, and it is drawn on a logarithmic scale.
_WIDE_RANGE = 15


class Chart(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


class Series(NamedTuple):
    measure: Measure
    colour: str
    marker: str


def charts_of(comparison: Comparison) -> Iterator[Chart]:
    rows = [row for row in comparison.rows if row.completed]
    target, surrogate, floor, _ = Accuracies.of(is_balanced=comparison.is_balanced)
    unit = "balanced accuracy, %" if comparison.is_balanced else "accuracy, %"
    is_trained = any(run.result.rounds for run in comparison.completed)
    theft = [Series(target, HONEST, "s"), Series(surrogate, ATTACKER, "o"), Series(floor, MUTED, "|")]
    leak = [Series(PSNR, ATTACKER, "o"), Series(NAIVE_PSNR, FIDELITY, "s"), Series(FLOOR_PSNR, MUTED, "|")]
    if is_trained:
        yield _by_row("scores", "Accuracy by variant", rows, theft, unit)
        yield _curves(rows, comparison.is_balanced, unit)
    if attacked := [row for row in rows if surrogate.by_seed(row)]:
        is_judged = all(STOLEN.by_seed(row).keys() >= surrogate.by_seed(row).keys() for row in attacked)
        yield _trade_off(attacked, rows, target, STOLEN if is_judged else surrogate, unit)
    if probed := [row for row in rows if PSNR.by_seed(row)]:
        yield _by_row("leaks", "Leak by variant", probed, leak, "PSNR, dB")
    if is_trained and (gained := [row for row in rows if GAIN.by_seed(row)]):
        yield _leak_trade_off(gained, rows, target, unit)
    if key := _last_numeric_key(rows):
        shown = measured([target] * is_trained + [surrogate, PSNR], rows)
        yield _trend(rows, key, {it: "PSNR, dB" if it is PSNR else f"{it.title.lower()}'s {unit}" for it in shown})


def _by_row(name: str, title: str, rows: Sequence[Row], series: Sequence[Series], unit: str) -> Chart:
    shown, series = rows[:_MOST_ROWS], [it for it in series if measured([it.measure], rows)]
    figure, (axes,) = _new_figure(1, 0.85 + 0.34 * len(shown))
    for (measure, colour, marker), offset in zip(series, (-0.2, 0, 0.2), strict=False):
        for place, row in enumerate(shown):
            if it := summary(measure, row):
                seeds = measure.scale * np.array(list(measure.by_seed(row).values()))
                axes.plot(seeds, [place + offset] * len(seeds), ".", color=colour, alpha=0.4, markersize=4, mew=0)
                axes.errorbar(measure.scale * it.mean, place + offset, xerr=_bar(measure, it), **_point(colour, marker))
    axes.set_yticks(range(len(shown)), [_in_two_lines(row.name) for row in shown])
    axes.set_yticks(np.arange(len(shown)) + 0.5, minor=True)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=unit)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="y", visible=False)
    axes.grid(axis="y", which="minor", color="#e5e7eb")
    axes.grid(axis="x", color="#f3f4f6")
    _legend(figure, {it.measure.title.lower(): Line2D([], [], **_point(it.colour, it.marker)) for it in series})
    return Chart(name, title, f"Mean and deviation; each faint dot is a seed.{_left_out(rows, shown)}", figure)


def _curves(rows: Sequence[Row], is_balanced: bool, unit: str) -> Chart:
    def curve(run: StoredRun, part: str) -> dict[int, float]:
        # An attack may finish its surrogate after the last round.
        scores = {0: run.result.start if part == "target" else None}
        scores |= {it.round: getattr(it, part) for it in run.rounds} | {run.result.rounds: getattr(run.result, part)}
        return {number: it.balanced_accuracy if is_balanced else it.accuracy for number, it in scores.items() if it}

    shown, parts = rows[:_MOST_SERIES], {"target": "target"}
    if any(run.result.extraction for row in shown for run in row.completed.values()):
        parts["extraction"] = "surrogate"
    # Or the short runs would be squeezed into a corner.
    lengths = {run.result.rounds for row in shown for run in row.completed.values()} - {0}
    is_by_share = max(lengths, default=0) > 3 * min(lengths, default=0)
    figure, panels = _new_figure(len(parts), 2.6, sharex=True, sharey=True)
    for axes, (part, title) in zip(panels, parts.items(), strict=True):
        for row, look in zip(shown, _looks(), strict=False):
            curves = [curve(run, part) for run in row.completed.values()]
            # Only rounds that every seed has, or the mean would jump as seeds come in.
            rounds = sorted(set.intersection(*map(set, filter(None, curves)))) if any(curves) else []
            if rounds:
                values = 100 * np.array([[it[number] for number in rounds] for it in curves if it])
                places = np.array(rounds) * (100 / max(1, rounds[-1]) if is_by_share else 1)
                _line(axes, places, values.mean(0), values.std(0, ddof=1) if values[1:].size else None, look)
        axes.set(title=title, xlabel="per cent of the rounds" if is_by_share else "round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    panels[0].set_ylabel(unit)
    _legend(figure, {row.name: Line2D([], [], **look) for row, look in zip(shown, _looks(), strict=False)})
    caption = "The mean over the seeds, in a band of one deviation. A lone point is a surrogate made after the run."
    return Chart("curves", "Round by round", caption + _left_out(rows, shown), figure)


def _scatter(
    shown: Sequence[Row], rows: Sequence[Row], across: Measure, up: Measure
) -> tuple[Figure, Axes, dict[str, Artist]]:
    figure, (axes,) = _new_figure(1, 3.2)
    handles = dict[str, Artist]()
    looks = dict(zip((row.name for row in rows), _looks(), strict=False))  # as among the curves
    for row in shown:
        x, y, look = summary(across, row), summary(up, row), looks[row.name]
        assert x is not None
        assert y is not None
        point = _point(look["color"], look["marker"]) | {"markerfacecolor": look["markerfacecolor"]}
        axes.errorbar(across.scale * x.mean, up.scale * y.mean, _bar(up, y), _bar(across, x), **point)
        handles[row.name] = Line2D([], [], **point)
    axes.margins(0.12)
    return figure, axes, handles


def _leak_trade_off(probed: Sequence[Row], rows: Sequence[Row], target: Measure, unit: str) -> Chart:
    figure, axes, handles = _scatter(shown := probed[:_MOST_SERIES], rows, GAIN, target)
    axes.set(xlabel="leak: dB better than a guess", ylabel=f"target's {unit}")
    _legend(figure, handles)
    caption = f"Up and to the left is better for the clients. Bars are one deviation.{_left_out(probed, shown)}"
    return Chart("leak-trade-off", "Accuracy against leak", caption, figure)


def _trade_off(attacked: Sequence[Row], rows: Sequence[Row], target: Measure, surrogate: Measure, unit: str) -> Chart:
    figure, axes, handles = _scatter(shown := attacked[:_MOST_SERIES], rows, surrogate, target)
    (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
    # So that a point or two of noise does not fill the height.
    low, high = min(low, (low + high) / 2 - 5), max(high, (low + high) / 2 + 5)
    handles["as good as the target"] = axes.axline((low, low), slope=1, color=MUTED, linestyle=":", linewidth=1)
    whose = "worst thief" if surrogate is STOLEN else "surrogate"
    axes.set(xlim=(left, max(right, high)), ylim=(low, high), xlabel=f"{whose}'s {unit}", ylabel=f"target's {unit}")
    _legend(figure, handles)
    caption = f"Up and to the left is better for the model's owner. Bars are one deviation.{_left_out(attacked, shown)}"
    return Chart("trade-off", "Accuracy against theft", caption, figure)


def _trend(rows: Sequence[Row], key: str, units: dict[Measure, str]) -> Chart:
    lines = _lines_along(key, rows)
    figure, panels = _new_figure(len(units), 2.6)
    ticks = {float(row.varied[key]): row.varied[key] for row in rows}
    shown = dict(itertools.islice(lines.items(), _MOST_SERIES))
    for axes, (measure, unit) in zip(panels, units.items(), strict=True):
        for own, look in zip(shown.values(), _looks(), strict=False):
            if points := [(float(row.varied[key]), it) for row in own if (it := summary(measure, row))]:
                means, bars = [measure.scale * it.mean for _, it in points], [_bar(measure, it) for _, it in points]
                axes.errorbar([place for place, _ in points], means, bars, **look, elinewidth=0.9)
        if 0 < _WIDE_RANGE * min(ticks) < max(ticks):
            axes.set_xscale("log")
            axes.minorticks_off()
        if len(ticks) <= _MOST_SERIES / len(units):
            axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set(xlabel=key, ylabel=unit)
    if len(shown) > 1:
        _legend(figure, {name: Line2D([], [], **look) for name, look in zip(shown, _looks(), strict=False)})
    return Chart("trend", f"Against {key}", f"Mean and deviation over the seeds.{_left_out(lines, shown)}", figure)


def _last_numeric_key(rows: Sequence[Row]) -> str | None:
    """Along which some line has three points."""
    for key in reversed(rows[0].varied if rows else {}):
        try:
            if max(map(len, _lines_along(key, rows).values())) > 2:
                return key
        except KeyError, ValueError:
            continue
    return None


def _lines_along(key: str, rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows that differ only in that key, under what is left of their name."""
    lines = defaultdict(list)
    for row in rows:
        lines[re.sub(f"{re.escape(f'{key}={row.varied[key]}')}(, |$)", "", row.name).strip(",: ")].append(row)
    return {name: sorted(own, key=lambda row: float(row.varied[key])) for name, own in lines.items()}


def _new_figure(panels: int, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, [style(axes) for axes in figure.subplots(1, panels, squeeze=False, **sharing)[0]]


def _looks() -> Iterator[dict[str, Any]]:
    """They differ in more than colour, for print in grey."""
    for turn, dashes in enumerate(itertools.cycle(_DASHES)):
        for colour, marker in zip(_COLOURS, _MARKERS, strict=True):
            face = "white" if turn % 2 else colour
            yield {"color": colour, "marker": marker, "markerfacecolor": face, "linestyle": dashes, "markersize": 3.5}


def _point(colour: str, marker: str) -> dict[str, Any]:
    return {"color": colour, "marker": marker, "markersize": 7 if marker == "|" else 4.5, "linestyle": "", "lw": 0.9}


def _bar(measure: Measure, it: Summary) -> float:
    return measure.scale * (it.deviation or 0)


def _line(axes: Axes, places: np.ndarray, mean: np.ndarray, deviation: np.ndarray | None, look: dict[str, Any]) -> None:
    step = math.ceil(len(places) / 5)
    axes.plot(places, mean, **look, markevery=list(range(len(places) - 1, -1, -step)))
    if deviation is not None and len(places) > 1:
        axes.fill_between(places, mean - deviation, mean + deviation, color=look["color"], alpha=0.13, linewidth=0)
    elif deviation is not None:
        axes.errorbar(places, mean, deviation, color=look["color"], linewidth=0.9)


def _legend(figure: Figure, handles: dict[str, Artist]) -> None:
    """The figure grows by the legend's lines, so that its panels keep their height."""
    names = list(map(_short, handles))
    columns = (
        len(names)
        if sum(len(it) + 8 for it in names) <= _LEGEND_LETTERS
        else _LEGEND_LETTERS // (max(map(len, names)) + 8)
    )
    lines = math.ceil(len(names) / columns)
    figure.legend(
        list(handles.values()), names, loc="outside upper center", ncols=math.ceil(len(names) / lines), frameon=False
    )
    figure.set_figheight(figure.get_figheight() + 0.16 * (lines - 1))


def _short(name: str) -> str:
    """Cut in the middle, since rows differ at either end."""
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}…{name[1 - _LONGEST_NAME // 2 :]}"


def _in_two_lines(name: str) -> str:
    return textwrap.fill(_short(name), _LONGEST_NAME // 2 + 4, break_on_hyphens=False)


def _left_out(every: Sequence[object] | dict[str, Any], shown: Sequence[object] | dict[str, Any]) -> str:
    return f" Only the first {len(shown)} of {len(every)} are drawn." if len(shown) < len(every) else ""
