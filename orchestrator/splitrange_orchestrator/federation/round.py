"""The two phases of a round: the clients train and upload, and their updates are averaged."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from grpc import StatusCode

from splitrange.errors import LostError, ProtocolError, RunError
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.experiment.schedule import Round
from splitrange_orchestrator.federation.calls import Federation
from splitrange_protos.v1.round_pb2 import Cost, RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord
from splitrange_services.round_plan import is_frozen, is_single_probe, kept_out
from splitrange_services.transport.statuses import RefusedError


@dataclass
class RoundOutcome:
    """`message` is what the clients were told. `began` and `ended` are by `time.perf_counter`."""

    plan: Round
    message: RoundPlan
    began: float
    ended: float = 0
    training_seconds: float = 0
    batches: list[StepRecord.Batch] = field(default_factory=list)
    fetched_bytes: int = 0
    #: By client, until the aggregator has said whose updates it has.
    claimed_uploads: dict[str, Cost] = field(default_factory=dict)
    uploads: list[Cost] = field(default_factory=list)
    decryption: list[Cost] = field(default_factory=list)
    contributors: list[str] = field(default_factory=list)
    is_resent: bool = False


class FaultPolicy:
    """For a round that cannot do without any of its clients, such as a probe. `Dropouts` is the lenient one."""

    async def drop_client(self, name: str, error: RunError) -> None:
        raise error

    def uploaders(self, clients: list[str], suspects: list[str]) -> list[str]:
        return [name for name in clients if name not in suspects]

    def commit_contributors(self, plan: Round, contributors: list[str]) -> bool:
        """Says whether their sum may be decrypted."""
        return len(contributors) >= plan.minimum

    def discard(self, error: RunError) -> None:
        """The sum failed its checksum."""
        raise error


async def train(plan: Round, federation: Federation, policy: FaultPolicy, on_batch: Callable[[], None]) -> RoundOutcome:
    """Each group of clients uploads as soon as it has trained, which frees its memory for the next."""
    began = time.perf_counter()
    message = await federation.open_round(plan)
    outcome = RoundOutcome(plan, message, began)
    groups, at_once = federation.training_groups(plan.roster)
    places = asyncio.Semaphore(at_once)

    async def upload(clients: list[str], batches: list[StepRecord.Batch]) -> None:
        uploaders = policy.uploaders(clients, kept_out(batches))
        if federation.is_split and uploaders != clients:
            uploaders = uploaders if len(uploaders) >= plan.minimum else []
            await federation.narrow_roster(message, uploaders)
        outcome.claimed_uploads.update(await federation.upload(message, uploaders, policy.drop_client))

    async def take_part(clients: list[str]) -> list[StepRecord.Batch]:
        async with places:
            began = time.perf_counter()
            batches, fetched_bytes = await federation.train(message, clients, on_batch, policy.drop_client, plan.images)
            outcome.training_seconds += (time.perf_counter() - began) / min(at_once, len(groups))
            outcome.fetched_bytes += fetched_bytes
            if not is_frozen(plan.kind):
                await upload(clients, batches)
            return batches

    outcome.batches = list(chain.from_iterable(await all_of(map(take_part, groups))))
    return outcome


async def average(outcome: RoundOutcome, federation: Federation, policy: FaultPolicy) -> None:
    """The aggregator closes its sum, the key service decrypts it, and the key is forgotten."""
    message, uploads = outcome.message, outcome.claimed_uploads
    contributors: list[str] = []
    if not (is_frozen(message.kind) or is_single_probe(message)):
        contributors = await federation.seal(message)
        for name in sorted(uploads.keys() - contributors):
            del uploads[name]
            await policy.drop_client(name, ProtocolError(f"{name} claimed an upload that the aggregator does not have"))
    outcome.uploads = list(uploads.values())
    if policy.commit_contributors(outcome.plan, contributors):
        error = await _decrypt(outcome, federation, contributors)
        if error and message.paired:
            error = await _decrypt_unpaired(outcome, federation, contributors, error)
        if error:
            policy.discard(error)
    outcome.decryption += await federation.forget_key(message)
    if message.paired:
        await federation.drop_updates(message, contributors)
    outcome.ended = time.perf_counter()


async def train_and_average(plan: Round, federation: Federation) -> RoundOutcome:
    """For a round that is not recorded, and fails with any of its clients."""
    outcome = await train(plan, federation, FaultPolicy(), lambda: None)
    await average(outcome, federation, FaultPolicy())
    return outcome


async def _decrypt(outcome: RoundOutcome, federation: Federation, contributors: list[str]) -> RunError | None:
    """Gives the error if the sum fails its checksum."""
    try:
        outcome.decryption.append(await federation.average(outcome.message))
    except RefusedError as error:
        if error.status is not StatusCode.DATA_LOSS:
            raise
        return error
    outcome.contributors = contributors
    return None


async def _decrypt_unpaired(
    outcome: RoundOutcome, federation: Federation, contributors: list[str], error: RunError
) -> RunError | None:
    """The key service has seen the sum that overflowed, so this one is of the same clients, or stays closed."""

    async def on_fault(name: str, fault: RunError) -> None:
        if isinstance(fault, LostError):  # the run rolls back, and plays the round again with that client
            raise fault

    outcome.is_resent = True
    outcome.decryption += await federation.forget_key(outcome.message)
    outcome.uploads += (await federation.upload_again(outcome.message, contributors, on_fault)).values()
    is_whole = await federation.seal(outcome.message) == contributors
    return await _decrypt(outcome, federation, contributors) if is_whole else error
