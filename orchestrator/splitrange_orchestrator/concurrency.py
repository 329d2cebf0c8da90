"""Waiting for several calls, of which any may fail."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from splitrange.errors import RunError

Result = TypeVar("Result")

# A broken call can be noticed a moment before the death that caused it.
_CAUSE_SECONDS = 0.5


async def all_of(calls: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """The first failure cancels the rest and is raised alone: the others are only its consequences."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return [task.result() for task in tasks]


async def unless_lost(play: Coroutine[Any, Any, None], lost: asyncio.Future[Any] | None) -> None:
    """If a service's process ends meanwhile, that is the cause that is raised."""
    if lost is None:
        return await play
    playing = asyncio.create_task(play)
    try:
        await asyncio.wait([playing, lost], return_when=asyncio.FIRST_COMPLETED)
        if playing.done() and playing.exception() is None:
            return None
        await asyncio.wait([lost], timeout=_CAUSE_SECONDS)
        if lost.done():
            raise RunError(lost.result())
        return playing.result()
    finally:
        playing.cancel()
        await asyncio.gather(playing, return_exceptions=True)
