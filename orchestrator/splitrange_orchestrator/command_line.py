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
        typer.echo(f"The run was {error}, and its services are stopped.", err=True)
        raise typer.Exit(128 + error.number) from error
