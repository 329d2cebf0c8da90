"""The command line: starts the services, plays the rounds, keeps score and writes the report.

From Python, `run` does what `splitrange run` does.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from splitrange_orchestrator.api import CompletedRun, InputError, RunError, run, run_async

__all__ = ["CompletedRun", "InputError", "RunError", "run", "run_async"]


def __getattr__(name: str) -> object:
    # On first use, so that `splitrange --help` and every service do not wait for it.
    if name in __all__:
        return getattr(import_module("splitrange_orchestrator.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
