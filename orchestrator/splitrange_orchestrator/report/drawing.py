"""What the report's charts have in common. Each is SVG, to be set into the page."""

import io
from collections.abc import Mapping

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
HONEST, ATTACKER, FIDELITY, MUTED = "#0072b2", "#d55e00", "#e69f00", "#6b7280"
_MOST_MARKED_POINTS = 40


def new_axes(inches: tuple[float, float] = (5.6, 3.2)) -> Axes:
    return style(Figure(inches, layout="constrained").subplots())


def style(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e7eb")
    axes.set_axisbelow(True)
    return axes


def by_round(rounds: int) -> Axes:
    axes = new_axes()
    axes.set(xlabel="round", xlim=(0.5, rounds + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def line(
    axes: Axes, points: Mapping[int, float] | Mapping[float, float], label: str, colour: str, alpha: float = 1
) -> None:
    marker = "o" if len(points) <= _MOST_MARKED_POINTS else ""
    axes.plot(list(points), list(points.values()), color=colour, label=label, alpha=alpha, marker=marker, markersize=3)


def as_shares(axes: Axes) -> None:
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def svg(axes: Axes, columns: int = 5) -> str:
    axes.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, frameon=False, columnspacing=1, handlelength=1.4
    )
    figure = axes.get_figure(root=True)
    assert figure is not None
    return inline_svg(figure)


def inline_svg(figure: Figure) -> str:
    text = io.StringIO()
    if engine := figure.get_layout_engine():  # `savefig` would draw the whole figure once more to lay it out
        engine.execute(figure)
        figure.set_layout_engine(None)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]
