"""An audit's one page."""

import base64
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from pydantic import ValidationError

from splitrange.errors import InputError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.findings import Audit
from splitrange_orchestrator.report.drawing import ATTACKER, FIDELITY, HONEST, MUTED, as_shares, new_axes, svg
from splitrange_orchestrator.report.page import template
from splitrange_orchestrator.report.pictures import ORIGINALS, RECONSTRUCTIONS
from splitrange_orchestrator.run_folder import write_whole
from splitrange_orchestrator.stored_run import read_settings

_WITHIN = "#009e73"
_STYLES = [(ATTACKER, "o"), (HONEST, "s"), (FIDELITY, "^"), ("#cc79a7", "D"), ("#56b4e9", "v")]


def write_audit_report(folder: Path, name: str | None = None, settings: Settings | None = None) -> list[str]:
    """The audit's files are enough. Gives the verdict."""
    try:
        audit = Audit.model_validate_json((folder / "audit.json").read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / 'audit.json'} is damaged") from error
    if audit.status != "completed":
        raise InputError(f"the audit in {folder} is {audit.status}, so it has no verdict")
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
    axes, limits = new_axes((7.2, 4)), audit.limits
    floors = [
        (it.reconstruction.psnr_gain, it.floor, it.short_name) for it in audit.cuts if it.reconstruction and it.floor
    ]
    if floors:
        points = [(gain, floor.balanced_accuracy, cut) for gain, floor, cut in floors]
        _plot(axes, points, f"{floors[0][1].samples} real images", MUTED, ".", linestyle=":")
    series: dict[str, list[tuple[float, float, str]]] = {}
    for it in audit.candidates:
        if it.reconstruction and (theft := it.worst_theft):
            label = " + ".join(name.rpartition(":")[2] for name in it.defences) or "no defence"
            series.setdefault(label, []).append(
                (it.reconstruction.psnr_gain, theft.stolen or 0, audit.cut_of(it).short_name)
            )
    for place, (label, points) in enumerate(series.items()):
        _plot(axes, points, label, *_STYLES[place % len(_STYLES)], linestyle="")
    found = [it.reconstruction for it in audit.cuts] + [it.reconstruction for it in audit.candidates]
    gains = [it.psnr_gain for it in found if it]
    least, most = min(0, *gains) - 0.3, 1.25 * max(5, *gains)
    corner = (least, 0), limits.psnr_gain - least, limits.most_stolen
    axes.add_patch(Rectangle(*corner, color=_WITHIN, alpha=0.15, linewidth=0, label="within limits"))
    # The cuts that matter lie within a few decibels, and the first one can leak thirty.
    axes.set_xscale("symlog", linthresh=5, linscale=1.5)
    ticks = [0, 1, 2, 3, 4, 5, 10, 20, 40, 80]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set(xlim=(least, most), xlabel="data leak: dB better than a guess", ylabel="stolen balanced accuracy")
    as_shares(axes)
    axes.set_ylim(top=1.08)
    return svg(axes)


def _plot(
    axes: Axes, points: list[tuple[float, float, str]], label: str, colour: str, marker: str, linestyle: str
) -> None:
    gains, thefts, _ = zip(*points, strict=True)
    axes.plot(gains, thefts, color=colour, marker=marker, linestyle=linestyle, label=label)
    for gain, theft, cut in points:
        offset = (0, -11) if linestyle else (0, 5)
        axes.annotate(cut, (gain, theft), offset, textcoords="offset points", ha="center", color=colour, size=8)
