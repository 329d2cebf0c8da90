"""The report's charts, as SVG to be set into the page."""

import io
from collections import Counter
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from splitrange_orchestrator.records import Result, RoundRecord

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_HONEST, _ATTACKER, _FIDELITY, _MUTED = "#0072b2", "#d55e00", "#e69f00", "#6b7280"
_MOST_NAMED_CLIENTS = 12
_MOST_MARKED_ROUNDS = 40


def scores_chart(result: Result, rounds: Sequence[RoundRecord]) -> str:
    axes = _by_round(rounds)
    _line(axes, {it.round: it.target.accuracy for it in rounds}, "target accuracy", _HONEST)
    if final := result.extraction:
        # An attack may finish its surrogate after the last round.
        stolen = {it.round: it.extraction for it in rounds if it.extraction} | {result.rounds: final}
        _line(axes, {number: it.accuracy for number, it in stolen.items()}, "surrogate accuracy", _ATTACKER)
        _line(axes, {number: it.fidelity for number, it in stolen.items()}, "fidelity", _FIDELITY)
    if result.data:
        axes.axhline(result.data.commonest_class_share, color=_MUTED, linestyle=":", label="guessing")
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _svg(axes)


def loss_chart(result: Result, rounds: Sequence[RoundRecord]) -> str:
    axes = _by_round(rounds)
    label = "honest clients"
    for name in _client_names(rounds):
        losses = {it.round: it.clients[name].loss for it in rounds if name in it.clients}
        if name == result.attacker:
            _line(axes, losses, "attacker", _ATTACKER)
        else:
            _line(axes, losses, label, _HONEST, alpha=0.55)
            label = ""
    axes.set_ylim(bottom=0)
    return _svg(axes)


def replies_chart(result: Result, rounds: Sequence[RoundRecord]) -> str:
    sent: Counter[str] = Counter()
    withheld: Counter[str] = Counter()
    for record in rounds:
        sent.update({name: client.sent for name, client in record.clients.items()})
        withheld.update({name: client.withheld for name, client in record.clients.items()})
    names = _client_names(rounds)
    axes, places = _new_axes(), range(len(names))
    heights = [sent[name] for name in names]
    axes.bar(places, heights, color="#c7cdd6", label="sent")
    bars = axes.bar(places, [withheld[name] for name in names], bottom=heights, color="#1f2937", label="withheld")
    is_crowded = len(names) > _MOST_NAMED_CLIENTS
    if not is_crowded:
        axes.bar_label(bars, [f"{withheld[name] / (sent[name] + withheld[name]):.0%}" for name in names], padding=2)
    ticks = {
        place: name.removeprefix("client-") + ("\nattacker" if name == result.attacker else "")
        for place, name in enumerate(names)
        if name == result.attacker or not is_crowded
    }
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="client", ylim=(0, 1.12 * max((sent + withheld).values())))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _svg(axes)


def _client_names(rounds: Sequence[RoundRecord]) -> list[str]:
    return sorted({name for record in rounds for name in record.clients}, key=lambda name: (len(name), name))


def _new_axes() -> Axes:
    axes = Figure((5.6, 3.2), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e7eb")
    axes.set_axisbelow(True)
    return axes


def _by_round(rounds: Sequence[RoundRecord]) -> Axes:
    axes = _new_axes()
    axes.set(xlabel="round", xlim=(0.5, len(rounds) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def _line(axes: Axes, points: dict[int, float], label: str, colour: str, alpha: float = 1) -> None:
    marker = "o" if len(points) <= _MOST_MARKED_ROUNDS else ""
    axes.plot(list(points), list(points.values()), color=colour, label=label, alpha=alpha, marker=marker, markersize=3)


def _svg(axes: Axes) -> str:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, columnspacing=1, handlelength=1.4)
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]
