"""A round's steps at the split server. On all schedules but `v2`, step k + 1 waits for every client's step k."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from splitrange.errors import OutOfTurnError
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord


class StepBarrier:
    def __init__(self, plan: RoundPlan) -> None:
        self._roster = list(plan.roster)
        self._admitted: set[str] = set()
        self._answered: dict[int, dict[str, StepRecord.Batch]] = defaultdict(dict)
        self._records: list[StepRecord] = []
        self._changed = asyncio.Condition()

    def admit(self, client: str) -> None:
        if client not in self._roster or client in self._admitted:
            raise OutOfTurnError(f"{client} is not in this round's roster, or has had its stream")
        self._admitted.add(client)

    async def wait_for_step(self, step: int, has_room: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: len(self._records) == step and has_room())

    async def arrive(self, step: int, batch: StepRecord.Batch) -> bool:
        """True for the step's last batch, whose caller must then `release`."""
        async with self._changed:
            self._answered[step][batch.client] = batch
            self._changed.notify_all()
            return len(self._answered[step]) == len(self._roster)

    async def release(self) -> None:
        async with self._changed:
            answered = self._answered.pop(len(self._records))
            self._records.append(StepRecord(batches=[answered[client] for client in self._roster]))
            self._changed.notify_all()

    def batches(self) -> list[StepRecord.Batch]:
        released = [batch for record in self._records for batch in record.batches]
        return released + [batch for answered in self._answered.values() for batch in answered.values()]

    async def record_of(self, step: int) -> StepRecord:
        async with self._changed:
            await self._changed.wait_for(lambda: len(self._records) > step)
        return self._records[step]
