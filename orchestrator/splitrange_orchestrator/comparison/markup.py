"""Tables as Markdown and as LaTeX, in which a user's words stay words."""

import re
from collections.abc import Sequence

from splitrange_orchestrator.comparison.tables import Table

_IN_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end they would be its options
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "“": "``",
        "”": "''",
        "†": r"$^\dagger$",
        "±": r"$\pm$",
        "−": "$-$",
        "×": r"$\times$",
        "≈": r"$\approx$",
        "α": r"$\alpha$",
        "β": r"$\beta$",
        "δ": r"$\delta$",
        "ε": r"$\varepsilon$",
        "λ": r"$\lambda$",
    }
)


def as_markdown(name: str, tables: Sequence[Table], cautions: Sequence[str]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown, cells))} |"

    blocks = [f"# {_markdown(name)}", *(f"**Caution.** {_markdown(it)}" for it in cautions)]
    for table in tables:
        rule = "| --- |" + " ---: |" * len(table.heads[1:])
        blocks += [f"## {table.title}", _markdown(table.caption)]
        blocks.append("\n".join([line(table.heads), rule, *map(line, table.rows)]))
    return "\n\n".join(blocks) + "\n"


def as_latex(table: Table) -> str:
    """A bare tabular, for `\\input`: where it floats, and what its caption says, is the author's to choose."""

    def line(cells: Sequence[str]) -> str:
        return "  " + " & ".join(map(_latex, cells)) + r" \\"

    return "\n".join(
        [
            rf"% Needs \usepackage{{booktabs}}. {_latex(table.caption)}",
            rf"\begin{{tabular}}{{l{'r' * len(table.heads[1:])}}}",
            *(r"  \toprule", line(table.heads), r"  \midrule", *map(line, table.rows), r"  \bottomrule"),
            "\\end{tabular}\n",
        ]
    )


def _markdown(text: str) -> str:
    # An underscore within a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_IN_LATEX)
