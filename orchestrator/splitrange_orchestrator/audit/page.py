"""An audit's one page."""

import base64
from itertools import cycle
from pathlib import Path

from splitrange.errors import InputError
from splitrange.settings.audit_settings import DATA
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.folder import RECOMMENDED, read_audit
from splitrange_orchestrator.audit.records import Audit, Candidate
from splitrange_orchestrator.audit.verdict import answers, conclusions, describe_candidate
from splitrange_orchestrator.report.drawing import ATTACKER, FIDELITY, HONEST, MUTED, new_axes, svg
from splitrange_orchestrator.report.page import template
from splitrange_orchestrator.results.folder import write_whole
from splitrange_orchestrator.results.pictures import ORIGINALS, RECONSTRUCTIONS
from splitrange_orchestrator.results.stored_run import read_settings

_LIMIT = "#009e73"
_FROM_0_6 = "Run this audit again: 0.6.0 made it, and could pass what leaks or is stolen. Its verdict follows."
_STYLES = [
    (MUTED, "o"),
    (HONEST, "s"),
    (FIDELITY, "^"),
    (ATTACKER, "D"),
    ("#cc79a7", "v"),
    ("#56b4e9", "P"),
    ("#009e73", "X"),
    ("#000000", "*"),
]


def write_audit_report(folder: Path, name: str | None = None, settings: Settings | None = None) -> list[str]:
    """The audit's files are enough. Gives the verdict."""
    if (audit := read_audit(folder)).status != "completed":
        raise InputError(
            f"the audit in {folder} is {audit.status}, so it has no verdict; its own command goes on with it"
        )
    if audit.limits.seeds == 1:
        audit.verdict.insert(0, _FROM_0_6)
    settings = settings or read_settings(folder / RECOMMENDED)
    page = _render(name or folder.resolve().name, settings, audit, folder / "runs")
    write_whole(folder / "report.html", page.encode())
    return audit.verdict


def _render(name: str, settings: Settings, audit: Audit, runs: Path) -> str:
    def picture(run: str, file: str) -> str:
        return base64.b64encode((runs / run / file).read_bytes()).decode()

    has_answers, has_images = bool(audit.threats and audit.target), settings.report.images
    decoded = [(cut, cut.reconstruction.run) for cut in audit.cuts if cut.reconstruction and has_images]
    rows = [(title, it.reconstruction.run) for title, it in _pictured(audit) if it.reconstruction and has_images]
    gallery = [(title, picture(run, RECONSTRUCTIONS)) for title, run in rows]
    return template("audit.html.jinja").render(
        name=name,
        settings=settings,
        audit=audit,
        answers=answers(audit) if has_answers else [],
        conclusions=list(conclusions(audit)) if has_answers else audit.verdict[1:],
        gallery=rows and [("The inputs", picture(rows[0][1], ORIGINALS)), *gallery],
        chart=_leak_against_accuracy(audit),
        describe=describe_candidate,
        originals=decoded and picture(decoded[0][1], ORIGINALS),
        pictures={cut.cut: picture(run, RECONSTRUCTIONS) for cut, run in decoded},
    )


def _pictured(audit: Audit) -> list[tuple[str, Candidate]]:
    if DATA not in audit.threats:
        return []
    own, cure = audit.candidates[0], audit.cure_of(DATA)
    cured = [(f"What it rebuilds if you {describe_candidate(cure)}", cure)] if cure and cure is not own else []
    haste = ", with a short attack" if own.reconstruction and own.reconstruction.was_cut_short else ""
    return [(f"What the server rebuilds as you have it{haste}", own), *cured]


def _leak_against_accuracy(audit: Audit) -> str | None:
    series: dict[str, list[tuple[float, float, str]]] = {}
    for it in audit.candidates:
        if it.reconstruction and it.target:
            label = " + ".join(name.rpartition(":")[2] for name in it.defences) or "no defence"
            mark = audit.cut_of(it).short_name + {"meets": " ✓", "fails": "", "inconclusive": " ?"}[it.leak.outcome]
            series.setdefault(label, []).append((it.reconstruction.psnr_gain, 100 * it.target.balanced_accuracy, mark))
    if not (series and audit.target):
        return None
    axes, limits = new_axes((7.2, 4)), audit.limits
    for (label, points), (colour, marker) in zip(series.items(), cycle(_STYLES)):
        gains, accuracies, _ = zip(*points, strict=True)
        axes.plot(gains, accuracies, color=colour, marker=marker, linestyle="", label=label)
        for gain, accuracy, mark in points:
            axes.annotate(mark, (gain, accuracy), (0, 6), textcoords="offset points", ha="center", color=colour, size=8)
    axes.axhline(
        100 * (audit.target.balanced_accuracy - limits.accuracy_loss), color=_LIMIT, linewidth=1, label="limits"
    )
    axes.axvline(limits.psnr_gain, color=_LIMIT, linewidth=1)
    # The settings that matter lie within a few decibels, and the first cut can leak thirty.
    axes.set_xscale("symlog", linthresh=5, linscale=1.5)
    ticks, every = [0, 1, 2, 3, 4, 5, 10, 20, 40, 80], [gain for points in series.values() for gain, _, _ in points]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set_xlim(min(0, *every) - 0.3, 1.25 * max(5, *every))
    axes.set(xlabel="leak: dB better than a guess", ylabel="balanced accuracy, %")
    axes.margins(y=0.15)
    return svg(axes, columns=3)
