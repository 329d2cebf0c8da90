"""The report's charts of the EMGAN paper's analyses, and of adversarial transfer."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from splitrange.scoring.findings import Analyses, Transfer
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
from splitrange_orchestrator.results.records import RoundRecord


def drift_chart(rounds: Sequence[RoundRecord]) -> str:
    axes, drifts = by_round(len(rounds)), {it.round: it.drift for it in rounds if it.drift}
    unit = max(drift.deviation for drift in drifts.values()) or 1
    line(axes, {number: it.cosine for number, it in drifts.items() if it.cosine is not None}, "cosine", ATTACKER)
    line(axes, {number: it.deviation / unit for number, it in drifts.items()}, f"deviation / {unit:.1e}", HONEST)
    line(axes, {number: it.mean / unit for number, it in drifts.items()}, f"mean / {unit:.1e}", MUTED)
    return svg(axes)


def variance_chart(rounds: Sequence[RoundRecord]) -> str:
    axes = by_round(len(rounds))
    for name, colour in (("real", HONEST), ("generated", ATTACKER)):
        line(axes, {it.round: it.within_class[name] for it in rounds if it.within_class}, name, colour)
    as_shares(axes)
    return svg(axes)


def mixtures_chart(analyses: Analyses) -> str:
    axes = new_axes()
    line(axes, {it.alpha: it.proper_mix for it in analyses.mixtures}, "ProperMix", ATTACKER)
    line(axes, {it.alpha: it.mixup for it in analyses.mixtures if it.mixup is not None}, "plain mixup", FIDELITY)
    axes.axvspan(1, analyses.mixtures[-1].alpha, color=MUTED, alpha=0.12, linewidth=0, label="over-mixed")
    axes.set_xlabel("α")
    as_shares(axes)
    return svg(axes)


def spread_chart(analyses: Analyses) -> str:
    axes = new_axes()
    heights = {
        name: [it.within_class, it.own_class_distance, it.other_class_distance]
        for name, it in (("real", analyses.real), ("generated", analyses.generated))
    }
    groups = ["share of variance\nwithin a class", "distance to\nits own class", "distance to the\nnearest other"]
    _paired_bars(axes, groups, heights, "{:.2f}")
    return svg(axes)


def transfer_chart(transfer: Transfer) -> str:
    axes = new_axes()
    heights = {
        "made on the target": [transfer.white_box_fgsm, transfer.white_box_pgd],
        "on the surrogate": [transfer.fgsm, transfer.pgd],
    }
    _paired_bars(axes, ["FGSM", "PGD"], heights, "{:.0%}")
    axes.axhline(transfer.noise, color=MUTED, linestyle=":", label="random noise")
    as_shares(axes)
    axes.set_ylim(top=1.1)
    return svg(axes)


def _paired_bars(axes: Axes, groups: list[str], heights: dict[str, list[float]], form: str) -> None:
    places = np.arange(len(groups))
    for (label, values), shift, colour in zip(heights.items(), (-0.2, 0.2), (HONEST, ATTACKER), strict=True):
        axes.bar_label(axes.bar(places + shift, values, 0.38, color=colour, label=label), fmt=form, padding=2)
    axes.set_xticks(places, groups)
    axes.margins(y=0.12)
