"""An audit's one page."""

import base64
from pathlib import Path

from matplotlib.axes import Axes
from pydantic import ValidationError

from splitrange.errors import InputError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.records import Audit
from splitrange_orchestrator.report.drawing import ATTACKER, FIDELITY, HONEST, MUTED, new_axes, svg
from splitrange_orchestrator.report.page import template
from splitrange_orchestrator.results.folder import write_whole
from splitrange_orchestrator.results.pictures import ORIGINALS, RECONSTRUCTIONS
from splitrange_orchestrator.results.stored_run import read_settings

_LIMIT = "#009e73"
_FROM_0_6 = "Run this audit again: 0.6.0 made it, and could pass what leaks or is stolen. Its verdict follows."
_STYLES = [(ATTACKER, "o"), (HONEST, "s"), (FIDELITY, "^"), ("#cc79a7", "D"), ("#56b4e9", "v")]


def write_audit_report(folder: Path, name: str | None = None, settings: Settings | None = None) -> list[str]:
    """The audit's files are enough. Gives the verdict."""
    try:
        audit = Audit.model_validate_json((folder / "audit.json").read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / 'audit.json'} is damaged") from error
    if audit.status != "completed":
        raise InputError(f"the audit in {folder} is {audit.status}, so it has no verdict")
    if audit.limits.seeds == 1:
        audit.verdict.insert(0, _FROM_0_6)
    settings = settings or read_settings(folder / "recommended.toml")
    page = _render(name or folder.resolve().name, settings, audit, folder / "runs")
    write_whole(folder / "report.html", page.encode())
    return audit.verdict


def _render(name: str, settings: Settings, audit: Audit, runs: Path) -> str:
    def picture(run: str, file: str) -> str:
        return base64.b64encode((runs / run / file).read_bytes()).decode()

    decoded = [(cut, cut.reconstruction.run) for cut in audit.cuts if cut.reconstruction]
    shown = decoded if settings.report.images else []
    return template("audit.html.jinja").render(
        name=name,
        settings=settings,
        audit=audit,
        chart=decoded and _leak_against_theft(audit),
        originals=shown and picture(shown[0][1], ORIGINALS),
        pictures={cut.cut: picture(run, RECONSTRUCTIONS) for cut, run in shown},
    )


def _leak_against_theft(audit: Audit) -> str:
    """Theft is drawn against each thief's own limit."""
    axes, limits = new_axes((7.2, 4)), audit.limits

    def over(stolen: float | None, limit: float | None) -> float:
        return 100 * ((stolen or 0) - ((limits.stolen or 0) if limit is None else limit))

    floors = [(it.reconstruction, it.floor, it.short_name) for it in audit.cuts if it.reconstruction and it.floor]
    if floors:
        points = [(leak.psnr_gain, over(floor.balanced_accuracy, None), cut) for leak, floor, cut in floors]
        _plot(axes, points, f"{floors[0][1].samples} real images", MUTED, ".", linestyle=":")
    series: dict[str, list[tuple[float, float, str]]] = {}
    for it in audit.candidates:
        if it.reconstruction and (theft := it.worst_theft):
            label = " + ".join(name.rpartition(":")[2] for name in it.defences) or "no defence"
            mark = audit.cut_of(it).short_name + {"meets": "", "fails": " ×", "inconclusive": " ?"}[it.outcome]
            series.setdefault(label, []).append((it.reconstruction.psnr_gain, over(theft.stolen, theft.limit), mark))
    for place, (label, points) in enumerate(series.items()):
        _plot(axes, points, label, *_STYLES[place % len(_STYLES)], linestyle="")
    found = [it.reconstruction for it in audit.cuts] + [it.reconstruction for it in audit.candidates]
    gains = [it.psnr_gain for it in found if it]
    least, most = min(0, *gains) - 0.3, 1.25 * max(5, *gains)
    axes.axhline(0, color=_LIMIT, linewidth=1, label="limits")
    axes.axvline(limits.psnr_gain, color=_LIMIT, linewidth=1)
    # The cuts that matter lie within a few decibels, and the first one can leak thirty.
    axes.set_xscale("symlog", linthresh=5, linscale=1.5)
    ticks = [0, 1, 2, 3, 4, 5, 10, 20, 40, 80]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set(xlim=(least, most), xlabel="data leak: dB better than a guess", ylabel="theft: points over its limit")
    axes.margins(y=0.15)
    return svg(axes)


def _plot(
    axes: Axes, points: list[tuple[float, float, str]], label: str, colour: str, marker: str, linestyle: str
) -> None:
    gains, thefts, _ = zip(*points, strict=True)
    axes.plot(gains, thefts, color=colour, marker=marker, linestyle=linestyle, label=label)
    for gain, theft, cut in points:
        offset = (0, -11) if linestyle else (0, 5)
        axes.annotate(cut, (gain, theft), offset, textcoords="offset points", ha="center", color=colour, size=8)
