"""Long work on models, off the event loop, that a signal can still cut short."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from torch.nn.modules.module import register_module_forward_pre_hook

from splitrange.errors import RunError


async def in_model_thread[**Arguments, Result](
    job: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    work = asyncio.ensure_future(asyncio.to_thread(job, *args, **kwargs))
    try:
        await asyncio.wait([work])
    except asyncio.CancelledError:
        # A thread cannot be cancelled from outside, but its next layer can refuse to run.
        with register_module_forward_pre_hook(_call_off):
            await asyncio.gather(work, return_exceptions=True)
        raise
    return work.result()


def _call_off(*_: object) -> NoReturn:
    raise RunError("the work was called off")
