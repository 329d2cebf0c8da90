"""Stopping in order when the user says so."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

from splitrange.errors import Interrupted


def cancel_on_signal(task: asyncio.Task[Any]) -> list[signal.Signals]:
    """The list fills with the signals that arrive."""
    received: list[signal.Signals] = []

    def interrupt(number: signal.Signals) -> None:
        if not received:  # a second Ctrl-C must not cut the clean-up short
            task.cancel()
        received.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number is not signal.SIGHUP:  # leaves nohup working
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    return received


def run_until_signal(work: Coroutine[None, None, None]) -> None:
    """Raises `Interrupted` once the work has cleaned up."""

    async def watch() -> None:
        task = asyncio.create_task(work)
        received = cancel_on_signal(task)
        await asyncio.wait([task])
        if received:
            raise Interrupted(received[0])
        task.result()

    asyncio.run(watch())
