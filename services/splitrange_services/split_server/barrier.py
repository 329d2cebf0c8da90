"""A round's steps at the split server. On all schedules but `v2`, step k + 1 waits for every client's step k."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator

from splitrange.errors import LostError, OutOfTurnError
from splitrange.training.server import ServerTrainer
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord
from splitrange_services.round_plan import kept_out
from splitrange_services.worker import Worker


class StepBarrier:
    """Only `conduct` ends a step, so a client's call can break off anywhere without stopping the others."""

    def __init__(self, plan: RoundPlan, trainer: ServerTrainer, work: Worker, deadline_seconds: float) -> None:
        self.plan, self.trainer = plan, trainer
        self._work, self._deadline = work, deadline_seconds
        self._present = set(plan.roster)
        self._admitted: set[str] = set()
        self._asked = Counter[str]()
        self._answered: dict[int, dict[str, StepRecord.Batch]] = defaultdict(dict)
        self._causes: dict[str, str] = {}
        self._leaving: list[str] = []
        self._step = 0
        self._crash: Exception | None = None
        self._changed = asyncio.Event()

    def admit(self, client: str) -> None:
        if client not in self._present or client in self._admitted:
            raise OutOfTurnError(f"{client} is not in this round's roster, or has had its stream")
        self._admitted.add(client)

    async def wait_for_turn(self, client: str, step: int) -> None:
        self._asked[client] += 1
        while client in self._present and not self._may_answer(client, step):
            await self._changed.wait()
        self._require_present(client)

    def arrive(self, step: int, batch: StepRecord.Batch) -> None:
        self._require_present(batch.client)
        self._answered[step][batch.client] = batch
        self._notify()

    def dismiss(self, client: str, cause: str) -> None:
        if client in self._present:
            self._present.remove(client)
            self._causes[client] = cause
            self._leaving.append(client)
            self._notify()

    def crash(self, error: Exception) -> None:
        """The server's own code has failed, for which no client is to blame."""
        self._crash = error
        self._notify()

    def close(self) -> None:
        for client in self.plan.roster:
            self.dismiss(client, "the round is over")

    async def conduct(self) -> AsyncGenerator[StepRecord]:
        batches: list[StepRecord.Batch] = []
        told_at = time.monotonic()
        while self._step < self.plan.steps and (self._present or self._leaving or self._answered[self._step]):
            if self._crash:
                raise self._crash
            record, has_moved = StepRecord(), True
            if self._leaving:
                client = self._leaving.pop()
                await self._work(self.trainer.dismiss, client)
                record.departures[client] = self._causes[client]
                self._notify()
            elif self._present <= self._answered[self._step].keys():
                record.batches.extend(await self._end_step())
                batches += record.batches
            else:
                has_moved = await self._wait_for_change()
            if record.ListFields() or (has_moved and time.monotonic() - told_at > self._deadline / 2):
                told_at = time.monotonic()
                yield record
        await self._work(self.trainer.end_round, [*kept_out(batches), *self._causes])

    async def _end_step(self) -> list[StepRecord.Batch]:
        if answered := self._answered.pop(self._step):
            await self._work(self.trainer.end_step)
        self._step += 1
        self._notify()
        return [answered[client] for client in self.plan.roster if client in answered]

    async def _wait_for_change(self) -> bool:
        """Any client's answer starts the clock again, so a large roster on few cores makes nobody late."""
        try:
            async with asyncio.timeout(self._deadline):
                await self._changed.wait()
        except TimeoutError:
            for client in [it for it in self._present if self._asked[it] <= self._step]:
                self.dismiss(client, f"{client} sent no batch for step {self._step + 1} within deadline_seconds")
            return False
        return True

    def _may_answer(self, client: str, step: int) -> bool:
        return not self.trainer.keeps_step or (step == self._step and self.trainer.has_room_for(client))

    def _require_present(self, client: str) -> None:
        if client not in self._present:
            raise LostError(self._causes[client])

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
