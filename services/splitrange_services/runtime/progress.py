"""A long attack in the worker's thread, as a stream of its progress and then its tensors."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from splitrange.errors import RunError
from splitrange.models.halves import State
from splitrange_protos.v1.aggregator_pb2 import InversionPart
from splitrange_services.transport.tensors import pack
from splitrange_services.worker import Worker

_PROGRESS_SECONDS = 0.5

OnProgress = Callable[[float], None]


async def with_progress(work: Worker, job: Callable[[OnProgress], State]) -> AsyncGenerator[InversionPart]:
    share_done, is_wanted = 0.0, True

    def on_progress(share: float) -> None:
        nonlocal share_done
        share_done = share
        if not is_wanted:  # a thread cannot be cancelled from outside
            raise RunError("the attack was called off")

    attack = asyncio.ensure_future(work(job, on_progress))
    try:
        while not (await asyncio.wait([attack], timeout=_PROGRESS_SECONDS))[0]:
            yield InversionPart(share_done=share_done)
    finally:
        is_wanted = False
        attack.cancel()
    for chunk in pack(attack.result()):
        yield InversionPart(chunk=chunk)
