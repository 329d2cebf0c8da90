"""The `sync` schedule's barrier: step k + 1 waits until every client's step k is in."""

import asyncio
from collections.abc import Callable

from splitrange.errors import OutOfTurnError
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord


class StepBarrier:
    def __init__(self, plan: RoundPlan) -> None:
        self._roster = list(plan.roster)
        self._admitted: set[str] = set()
        self._answered: dict[str, StepRecord.Batch] = {}
        self._records: list[StepRecord] = []
        self._changed = asyncio.Condition()

    def admit(self, client: str) -> None:
        if client not in self._roster or client in self._admitted:
            raise OutOfTurnError(f"{client} is not in this round's roster, or has had its stream")
        self._admitted.add(client)

    async def wait_for_step(self, step: int, has_room: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: len(self._records) == step and has_room())

    async def arrive(self, batch: StepRecord.Batch) -> bool:
        """True for the step's last batch, whose caller must then `release`."""
        async with self._changed:
            self._answered[batch.client] = batch
            self._changed.notify_all()
            return len(self._answered) == len(self._roster)

    async def release(self) -> None:
        async with self._changed:
            self._records.append(StepRecord(batches=[self._answered.pop(client) for client in self._roster]))
            self._changed.notify_all()

    async def record_of(self, step: int) -> StepRecord:
        async with self._changed:
            await self._changed.wait_for(lambda: len(self._records) > step)
        return self._records[step]
