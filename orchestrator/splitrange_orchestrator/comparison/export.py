"""A comparison's files, and its scores on the terminal."""

import io
import warnings
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from splitrange_orchestrator.comparison.cautions import cautions_of
from splitrange_orchestrator.comparison.grouping import differing_settings
from splitrange_orchestrator.comparison.markup import as_latex, as_markdown
from splitrange_orchestrator.comparison.rows import Comparison
from splitrange_orchestrator.comparison.spreadsheets import differences_csv, runs_csv, scores_csv
from splitrange_orchestrator.comparison.tables import tables_of
from splitrange_orchestrator.console import say
from splitrange_orchestrator.results.folder import write_whole

RUNS = "runs.csv"
_OUR_FILES = {
    "tables": ("theft", "leaks", "differences", "costs"),
    "figures": ("scores", "curves", "trade-off", "leaks", "trend"),
}
_UNBOUNDED = 1000
_FOR_PRINT = {
    "font.size": 8,
    "axes.titlesize": 9,
    "lines.linewidth": 1.2,
    "axes.linewidth": 0.6,
    "axes.formatter.use_mathtext": False,
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


def write_scores(comparison: Comparison, file: Path) -> None:
    write_whole(file, scores_csv(comparison))
    write_whole(file.with_name(RUNS), runs_csv(comparison, file.parent))


def write_comparison(comparison: Comparison, folder: Path, scores_file: str) -> None:
    import matplotlib  # slow to import

    from splitrange_orchestrator.comparison.figures import charts_of
    from splitrange_orchestrator.report.drawing import inline_svg
    from splitrange_orchestrator.report.page import template

    tables, cautions = tables_of(comparison), list(cautions_of(comparison))
    texts = {f"tables/{table.name}.tex": as_latex(table) for table in tables}
    texts["report.md"] = as_markdown(comparison.name, tables, cautions)
    files, charts = {"differences.csv": differences_csv(comparison)}, []
    with matplotlib.rc_context(_FOR_PRINT), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has its own fonts
        for chart in charts_of(comparison):
            chart.figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            files[f"figures/{chart.name}.pdf"] = pdf.getvalue()
            charts.append((chart, inline_svg(chart.figure)))
    texts["report.html"] = template("comparison.html.jinja").render(
        name=comparison.name,
        comparison=comparison,
        cautions=cautions,
        tables=tables,
        charts=charts,
        differing=differing_settings(comparison.rows),
    )
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_whole(folder / name, content)
    write_scores(comparison, folder / scores_file)
    # One that an earlier comparison left would pass for this one's.
    for kind, suffix in (("tables", "tex"), ("figures", "pdf")):
        for name in {f"{kind}/{it}.{suffix}" for it in _OUR_FILES[kind]} - files.keys():
            (folder / name).unlink(missing_ok=True)


def show_comparison(comparison: Comparison, console: Console) -> None:
    for table in tables_of(comparison):
        if table.name != "costs":
            columns = [
                Column(Text(head), justify="right" if place else "left") for place, head in enumerate(table.heads)
            ]
            grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in table.rows:
                grid.add_row(*map(Text, row))
            say(console, f"\n{table.title}. {table.caption}", "bold")
            # A narrow terminal wraps the lines, where rich would cut figures short.
            Console(file=console.file, width=_UNBOUNDED).print(grid)
    for caution in cautions_of(comparison):
        say(console, f"\n{caution}", "yellow")
