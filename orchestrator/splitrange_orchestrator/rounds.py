"""One round: train, average, score."""

import time
from collections.abc import Callable

from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.records import RoundRecord, Seconds, Traffic
from splitrange_orchestrator.referee import Referee
from splitrange_orchestrator.schedule import Schedule
from splitrange_orchestrator.tally import tally_clients


async def play_round(
    number: int, schedule: Schedule, federation: Federation, referee: Referee, on_step: Callable[[], None]
) -> RoundRecord:
    plan = schedule.plan(number)
    began = time.perf_counter()
    training = await federation.train(plan, on_step)
    trained = time.perf_counter()
    averaging = await federation.average(plan)
    averaged = time.perf_counter()
    examination = await referee.examine(number)
    batches = [batch for step in training.steps for batch in step.batches]
    return RoundRecord(
        round=number,
        lr=plan.lr,
        steps=plan.steps,
        target=examination.target,
        extraction=examination.extraction,
        clients=tally_clients(training.steps, schedule.attacker),
        bytes=Traffic(
            activations=sum(batch.query_bytes for batch in batches),
            replies=sum(batch.reply_bytes for batch in batches),
            client_halves=training.fetched_bytes,
            updates=sum(cost.sent_bytes for cost in averaging.uploads),
            decryption=sum(cost.sent_bytes for cost in averaging.decryption),
        ),
        seconds=Seconds(training=trained - began, averaging=averaged - trained, scoring=time.perf_counter() - averaged),
        averaging_cpu_seconds=sum(cost.cpu_seconds for cost in averaging.uploads + averaging.decryption),
    )
