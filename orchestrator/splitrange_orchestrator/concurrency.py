"""Waiting for several calls, of which any may fail."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any

from splitrange.errors import RunError
from splitrange_services.transport.statuses import late

# Hears of a party whose call has failed. If it returns, the others go on.
OnFault = Callable[[str, RunError], Awaitable[None]]


async def fail(name: str, error: RunError) -> None:
    raise error


async def all_of[Result](calls: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """The first failure cancels the rest and is raised alone: the others are only its consequences."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return [task.result() for task in tasks]


async def each_of[Result](
    calls: Mapping[str, Coroutine[Any, Any, Result]], seconds: float | None, on_fault: OnFault = fail
) -> dict[str, Result]:
    """The results of the parties that succeed. The rest are late once no call at all has ended for `seconds`."""
    names = {asyncio.create_task(call): name for name, call in calls.items()}
    pending, results = set(names), {}
    try:
        while pending:
            done, pending = await asyncio.wait(pending, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if not done:
                done, pending = pending, set()
                await cancel_all(done)
            for task in sorted(done, key=names.__getitem__):
                if isinstance(error := late(names[task]) if task.cancelled() else task.exception(), RunError):
                    await on_fault(names[task], error)
                else:
                    results[names[task]] = task.result()
    finally:
        await cancel_all(names)
    return {name: results[name] for name in calls if name in results}


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
