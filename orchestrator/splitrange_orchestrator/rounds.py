"""One round: train, average, score."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.records import RoundRecord, Seconds, Traffic
from splitrange_orchestrator.referee import Referee
from splitrange_orchestrator.schedule import Round, Schedule
from splitrange_orchestrator.tally import tally_clients
from splitrange_protos.v1.round_pb2 import Cost
from splitrange_protos.v1.split_server_pb2 import StepRecord
from splitrange_services.plans import kept_out


@dataclass
class Played:
    batches: list[StepRecord.Batch] = field(default_factory=list)
    fetched_bytes: int = 0
    uploads: list[Cost] = field(default_factory=list)
    decryption: list[Cost] = field(default_factory=list)
    training_seconds: float = 0
    uploaders: list[str] = field(default_factory=list)


async def train_and_average(plan: Round, federation: Federation, on_batch: Callable[[], None] = lambda: None) -> Played:
    told, played = await federation.open_round(plan), Played()
    for clients in federation.shifts(plan.roster):
        began = time.perf_counter()
        batches, fetched_bytes = await federation.train(told, clients, on_batch)
        played.training_seconds += time.perf_counter() - began
        played.batches += batches
        played.fetched_bytes += fetched_bytes
        uploaders = [] if plan.frozen else clients
        if suspects := kept_out(batches):
            trusted = [name for name in uploaders if name not in suspects]
            uploaders = trusted if len(trusted) >= plan.minimum else []
            await federation.narrow_roster(told, uploaders)
        played.uploaders += uploaders
        played.uploads += await federation.upload(told, uploaders)
    played.decryption = await federation.close_round(told, has_sum=bool(played.uploads))
    return played


async def play_round(
    plan: Round, schedule: Schedule, federation: Federation, referee: Referee, on_batch: Callable[[], None]
) -> RoundRecord:
    began = time.perf_counter()
    played = await train_and_average(plan, federation, on_batch)
    averaged = time.perf_counter()
    examination = await referee.examine(plan.number)
    return RoundRecord(
        round=plan.number,
        lr=plan.lr,
        steps=plan.steps,
        target=examination.target,
        extraction=examination.extraction,
        clients=tally_clients(played.batches, schedule.attacker, played.uploaders),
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
