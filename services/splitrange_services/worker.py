"""The one thread in which a party computes, so that its event loop stays free to answer."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch


class Worker:
    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))

    async def __call__[**Arguments, Result](
        self, job: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, partial(job, *args, **kwargs))
