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
    from splitrange_orchestrator.federation.dropouts import Dropouts


@dataclass
class RoundOutcome:
    batches: list[StepRecord.Batch] = field(default_factory=list)
    fetched_bytes: int = 0
    uploads: list[Cost] = field(default_factory=list)
    decryption: list[Cost] = field(default_factory=list)
    training_seconds: float = 0
    contributors: list[str] = field(default_factory=list)
    is_resent: bool = False


class FaultPolicy:
    """For a round that cannot do without any of its clients, such as a probe."""

    async def drop_client(self, name: str, error: RunError) -> None:
        raise error

    def uploaders(self, clients: list[str], suspects: list[str]) -> list[str]:
        return [name for name in clients if name not in suspects]

    def commit_contributors(self, plan: Round, contributors: list[str]) -> bool:
        return len(contributors) >= plan.minimum

    def discard(self, error: RunError) -> None:
        """The sum failed its checksum."""
        raise error


async def train_and_average(
    plan: Round, federation: Federation, on_batch: Callable[[], None] = lambda: None, policy: FaultPolicy | None = None
) -> RoundOutcome:
    policy = policy or FaultPolicy()
    message, outcome, uploads = await federation.open_round(plan), RoundOutcome(), dict[str, Cost]()
    groups, at_once = federation.training_groups(plan.roster)
    places = asyncio.Semaphore(at_once)

    async def take_part(clients: list[str]) -> list[StepRecord.Batch]:
        async with places:
            began = time.perf_counter()
            batches, fetched_bytes = await federation.train(message, clients, on_batch, policy.drop_client, plan.images)
            outcome.training_seconds += (time.perf_counter() - began) / min(at_once, len(groups))
            outcome.fetched_bytes += fetched_bytes
            uploaders = [] if plan.frozen else policy.uploaders(clients, kept_out(batches))
            if federation.is_split and uploaders != clients and not plan.frozen:
                uploaders = uploaders if len(uploaders) >= plan.minimum else []
                await federation.narrow_roster(message, uploaders)
            uploads.update(await federation.upload(message, uploaders, policy.drop_client))
            return batches

    outcome.batches = list(chain.from_iterable(await all_of(map(take_part, groups))))
    contributors = [] if plan.frozen or is_single_probe(message) else await federation.seal(message)
    for name in [] if is_single_probe(message) else sorted(uploads.keys() - contributors):
        del uploads[name]
        await policy.drop_client(name, ProtocolError(f"{name} claimed an upload that the aggregator does not have"))
    outcome.uploads = list(uploads.values())
    if policy.commit_contributors(plan, contributors):
        error = await _average(federation, message, contributors, outcome)
        if error and message.paired:
            error = await _average_unpaired(federation, message, contributors, outcome, error)
        if error:
            policy.discard(error)
    outcome.decryption += await federation.forget_key(message)
    if message.paired:
        await federation.drop_updates(message, contributors)
    return outcome


async def _average(
    federation: Federation, message: RoundPlan, contributors: list[str], outcome: RoundOutcome
) -> RunError | None:
    """Gives the error if the sum fails its checksum."""
    try:
        outcome.decryption.append(await federation.average(message))
    except RefusedError as error:
        if error.status is not StatusCode.DATA_LOSS:
            raise
        return error
    outcome.contributors = contributors
    return None


async def _average_unpaired(
    federation: Federation, message: RoundPlan, contributors: list[str], outcome: RoundOutcome, error: RunError
) -> RunError | None:
    """The key service has seen the sum that overflowed, so this one is of the same clients, or stays closed."""

    async def on_fault(name: str, fault: RunError) -> None:
        if isinstance(fault, LostError):  # the run goes back, and plays the round again with that client
            raise fault

    outcome.is_resent = True
    outcome.decryption += await federation.forget_key(message)
    outcome.uploads += (await federation.upload_again(message, contributors, on_fault)).values()
    is_whole = await federation.seal(message) == contributors
    return await _average(federation, message, contributors, outcome) if is_whole else error


async def play_round(
    plan: Round,
    dropouts: Dropouts,
    federation: Federation,
    referee: Referee,
    on_batch: Callable[[int], None],
) -> RoundRecord:
    plan, began = await dropouts.select_clients(plan), time.perf_counter()
    outcome = await train_and_average(plan, federation, partial(on_batch, len(plan.roster)), dropouts)
    absent = dropouts.end_round()
    referee.attacker = dropouts.scored_attacker
    averaged = time.perf_counter()
    evaluation = await referee.evaluate(plan.number)
    return RoundRecord(
        round=plan.number,
        lr=plan.lr,
        steps=plan.steps,
        target=evaluation.target,
        extraction=evaluation.extraction,
        clients=tally_clients(outcome.batches, dropouts.attacker, outcome.contributors),
        absent=absent,
        unaveraged=dropouts.unaveraged,
        resent=outcome.is_resent,
        drift=evaluation.drift,
        bytes=Traffic(
            activations=sum(batch.query_bytes for batch in outcome.batches),
            replies=sum(batch.reply_bytes for batch in outcome.batches),
            client_halves=outcome.fetched_bytes,
            updates=sum(cost.sent_bytes for cost in outcome.uploads),
            decryption=sum(cost.sent_bytes for cost in outcome.decryption),
        ),
        seconds=Seconds(
            training=outcome.training_seconds,
            averaging=averaged - began - outcome.training_seconds,
            scoring=time.perf_counter() - averaged,
        ),
        averaging_cpu_seconds=sum(cost.cpu_seconds for cost in outcome.uploads + outcome.decryption),
        defence_cpu_seconds=sum(cost.defence_seconds for cost in outcome.uploads),
    )
