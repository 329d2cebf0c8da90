"""One round: train, average, score."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from grpc import StatusCode

from splitrange.errors import LostError, ProtocolError, RunError
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.evaluation.referee import Referee
from splitrange_orchestrator.experiment.schedule import Round
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.results.records import RoundRecord, Seconds, Traffic
from splitrange_orchestrator.results.tally import tally_clients
from splitrange_protos.v1.round_pb2 import Cost, RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord
from splitrange_services.round_plan import is_single_probe, kept_out
from splitrange_services.transport.statuses import RefusedError

if TYPE_CHECKING:
    from splitrange_orchestrator.federation.dropouts import Attendance


@dataclass
class Played:
    batches: list[StepRecord.Batch] = field(default_factory=list)
    fetched_bytes: int = 0
    uploads: list[Cost] = field(default_factory=list)
    decryption: list[Cost] = field(default_factory=list)
    training_seconds: float = 0
    contributors: list[str] = field(default_factory=list)
    is_resent: bool = False


class Rules:
    """For a round that cannot do without any of its clients, such as a probe."""

    async def excuse(self, name: str, error: RunError) -> None:
        raise error

    def uploaders(self, clients: list[str], suspects: list[str]) -> list[str]:
        return [name for name in clients if name not in suspects]

    def may_open(self, plan: Round, contributors: list[str]) -> bool:
        return len(contributors) >= plan.minimum

    def discard(self, error: RunError) -> None:
        """The sum failed its checksum."""
        raise error


async def train_and_average(
    plan: Round, federation: Federation, on_batch: Callable[[], None] = lambda: None, rules: Rules | None = None
) -> Played:
    rules = rules or Rules()
    told, played, uploads = await federation.open_round(plan), Played(), dict[str, Cost]()
    groups, at_once = federation.take_turns(plan.roster)
    places = asyncio.Semaphore(at_once)

    async def take_part(clients: list[str]) -> list[StepRecord.Batch]:
        async with places:
            began = time.perf_counter()
            batches, fetched_bytes = await federation.train(told, clients, on_batch, rules.excuse, plan.images)
            played.training_seconds += (time.perf_counter() - began) / min(at_once, len(groups))
            played.fetched_bytes += fetched_bytes
            uploaders = [] if plan.frozen else rules.uploaders(clients, kept_out(batches))
            if federation.is_split and uploaders != clients and not plan.frozen:
                uploaders = uploaders if len(uploaders) >= plan.minimum else []
                await federation.narrow_roster(told, uploaders)
            uploads.update(await federation.upload(told, uploaders, rules.excuse))
            return batches

    played.batches = list(chain.from_iterable(await all_of(map(take_part, groups))))
    contributors = [] if plan.frozen or is_single_probe(told) else await federation.seal(told)
    for name in [] if is_single_probe(told) else sorted(uploads.keys() - contributors):
        del uploads[name]
        await rules.excuse(name, ProtocolError(f"{name} claimed an upload that the aggregator does not have"))
    played.uploads = list(uploads.values())
    if rules.may_open(plan, contributors):
        error = await _average(federation, told, contributors, played)
        if error and told.paired:
            error = await _average_unpaired(federation, told, contributors, played, error)
        if error:
            rules.discard(error)
    played.decryption += await federation.forget_key(told)
    if told.paired:
        await federation.drop_updates(told, contributors)
    return played


async def _average(federation: Federation, told: RoundPlan, contributors: list[str], played: Played) -> RunError | None:
    """Gives the error if the sum fails its checksum."""
    try:
        played.decryption.append(await federation.average(told))
    except RefusedError as error:
        if error.status is not StatusCode.DATA_LOSS:
            raise
        return error
    played.contributors = contributors
    return None


async def _average_unpaired(
    federation: Federation, told: RoundPlan, contributors: list[str], played: Played, error: RunError
) -> RunError | None:
    """The key service has seen the sum that overflowed, so this one is of the same clients, or stays closed."""

    async def on_fault(name: str, fault: RunError) -> None:
        if isinstance(fault, LostError):  # the run goes back, and plays the round again with that client
            raise fault

    played.is_resent = True
    played.decryption += await federation.forget_key(told)
    played.uploads += (await federation.upload_again(told, contributors, on_fault)).values()
    is_whole = await federation.seal(told) == contributors
    return await _average(federation, told, contributors, played) if is_whole else error


async def play_round(
    plan: Round,
    attendance: Attendance,
    federation: Federation,
    referee: Referee,
    on_batch: Callable[[int], None],
) -> RoundRecord:
    plan, began = await attendance.call_roll(plan), time.perf_counter()
    played = await train_and_average(plan, federation, partial(on_batch, len(plan.roster)), attendance)
    absent = attendance.end_round()
    referee.attacker = attendance.scored_attacker
    averaged = time.perf_counter()
    examination = await referee.examine(plan.number)
    return RoundRecord(
        round=plan.number,
        lr=plan.lr,
        steps=plan.steps,
        target=examination.target,
        extraction=examination.extraction,
        clients=tally_clients(played.batches, attendance.attacker, played.contributors),
        absent=absent,
        unaveraged=attendance.unaveraged,
        resent=played.is_resent,
        drift=examination.drift,
        bytes=Traffic(
            activations=sum(batch.query_bytes for batch in played.batches),
            replies=sum(batch.reply_bytes for batch in played.batches),
            client_halves=played.fetched_bytes,
            updates=sum(cost.sent_bytes for cost in played.uploads),
            decryption=sum(cost.sent_bytes for cost in played.decryption),
        ),
        seconds=Seconds(
            training=played.training_seconds,
            averaging=averaged - began - played.training_seconds,
            scoring=time.perf_counter() - averaged,
        ),
        averaging_cpu_seconds=sum(cost.cpu_seconds for cost in played.uploads + played.decryption),
        defence_cpu_seconds=sum(cost.defence_seconds for cost in played.uploads),
    )
