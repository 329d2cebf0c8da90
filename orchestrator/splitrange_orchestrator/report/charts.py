"""The report's charts of the run itself."""

from collections import Counter
from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from splitrange.settings.schema import Settings
from splitrange_orchestrator.report.drawing import (
    ATTACKER,
    FIDELITY,
    HONEST,
    MUTED,
    as_shares,
    by_round,
    line,
    new_axes,
    svg,
)
from splitrange_orchestrator.results.records import Result, RoundRecord, TheftResult
from splitrange_orchestrator.verdicts.theft_outcome import halfway

_MOST_NAMED_CLIENTS = 12


def scores_chart(result: Result, rounds: Sequence[RoundRecord]) -> str:
    axes, data = by_round(len(rounds)), result.data
    assert data is not None
    shown = data.headline
    start = {0: shown(result.start)} if result.start else {}
    line(axes, start | {it.round: shown(it.target) for it in rounds}, "target", HONEST)
    axes.set_xlim(left=-0.5)
    if final := result.extraction:
        # An attack may finish its surrogate after the last round.
        stolen = {it.round: it.extraction for it in rounds if it.extraction} | {result.rounds: final}
        line(axes, {number: shown(it) for number, it in stolen.items()}, "surrogate", ATTACKER)
        if not data.has_unequal_classes:
            line(axes, {number: it.fidelity for number, it in stolen.items()}, "fidelity", FIDELITY)
    guessing = 1 / data.test_classes if data.has_unequal_classes else data.commonest_class_share
    axes.axhline(guessing, color=MUTED, linestyle=":", label="guessing")
    if result.floor:
        axes.axhline(shown(result.floor), color=MUTED, linestyle="--", label="silent thief")
    as_shares(axes)
    return svg(axes)


def queries_chart(settings: Settings, result: Result, theft: TheftResult) -> str:
    assert result.target is not None
    axes, target = new_axes(), result.target.balanced_accuracy
    thief = next(it for it in theft.thieves if settings.attack.name in it.means)
    line(axes, {it.queries: it.balanced_accuracy for it in theft.by_queries}, "surrogate", ATTACKER)
    axes.axhline(target, color=HONEST, label="target")
    if thief.alone is not None:
        axes.axhline(halfway(thief.alone, target), color=MUTED, linestyle="--", label="counts as stolen")
        axes.axhline(thief.alone, color=MUTED, linestyle=":", label="alone")
    axes.set(xscale="log", xlabel="answers")
    axes.minorticks_off()
    shown = [it.queries for it in theft.by_queries][:: -1 - len(theft.by_queries) // 8]
    axes.set_xticks(shown, [f"{it:,}" for it in shown])
    as_shares(axes)
    return svg(axes)


def loss_chart(result: Result, rounds: Sequence[RoundRecord]) -> str:
    axes = by_round(len(rounds))
    label = "honest clients"
    for name in _client_names(rounds):
        losses = {it.round: it.clients[name].loss for it in rounds if name in it.clients}
        if name == result.attacker:
            line(axes, losses, "attacker", ATTACKER)
        else:
            line(axes, losses, label, HONEST, alpha=0.55)
            label = ""
    axes.set_ylim(bottom=0)
    return svg(axes)


def replies_chart(result: Result, rounds: Sequence[RoundRecord]) -> str:
    sent: Counter[str] = Counter()
    withheld: Counter[str] = Counter()
    for record in rounds:
        sent.update({name: client.sent for name, client in record.clients.items()})
        withheld.update({name: client.withheld for name, client in record.clients.items()})
    names = _client_names(rounds)
    axes, places = new_axes(), range(len(names))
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
    return svg(axes)


def _client_names(rounds: Sequence[RoundRecord]) -> list[str]:
    return sorted({name for record in rounds for name in record.clients}, key=lambda name: (len(name), name))
