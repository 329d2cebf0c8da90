"""The `splitrange` command."""

import atexit
import os
import sys
from contextlib import suppress

from splitrange_orchestrator.cli import app


def main() -> None:
    """After a success it skips the interpreter's teardown, in which unloading torch takes a second."""
    has_succeeded = False

    @atexit.register  # before torch's handlers, and so called after them
    def leave() -> None:
        if has_succeeded:
            with suppress(OSError):  # the usual exit then reports it
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)

    try:
        app()
    except SystemExit as end:
        has_succeeded = not end.code
        raise


if __name__ == "__main__":
    main()
