"""What the commands share: arguments, and how an error becomes an exit status."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from splitrange.errors import InputError, Interrupted, RunError

Source = Annotated[str, Argument(help="A preset or a TOML file.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
]
Variations = Annotated[
    list[str] | None, Option("--vary", metavar="KEY=A,B,C", help="Try each value; may be repeated, for a grid.")
]
Variants = Annotated[
    list[str] | None,
    Option("--variant", metavar="'NAME: KEY=VALUE ...'", help="A named set of changes; may be repeated."),
]
Seeds = Annotated[int | None, Option(min=1, help="How many seeds, from `seed` upwards. Default: the study's, or 1.")]
Against = Annotated[
    str | None, Option(metavar="ROW", help="What differences are taken from: `first`, `previous` or a row's name.")
]
NewFolder = Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")]


@contextmanager
def exit_statuses() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name need not fit the terminal's encoding
    try:
        yield
    except InputError as error:
        typer.echo("Nothing was started:\n" + "\n".join(f"  - {problem}" for problem in error.problems), err=True)
        raise typer.Exit(2) from error
    except (RunError, OSError) as error:
        typer.echo(f"Failed: {error}", err=True)
        raise typer.Exit(1) from error
    except Interrupted as error:
        typer.echo(f"The run was {error}.{error.advice}", err=True)
        raise typer.Exit(128 + error.number) from error
