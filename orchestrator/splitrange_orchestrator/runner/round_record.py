"""A round's line in `rounds.jsonl`."""

import time

from splitrange_orchestrator.evaluation.referee import Evaluation
from splitrange_orchestrator.federation.dropouts import Dropouts
from splitrange_orchestrator.federation.round import RoundOutcome
from splitrange_orchestrator.results.records import RoundRecord, Seconds, Traffic
from splitrange_orchestrator.results.tally import tally_clients


def round_record(outcome: RoundOutcome, evaluation: Evaluation, dropouts: Dropouts) -> RoundRecord:
    """As soon as the round is scored, since the time up to this call counts as scoring."""
    return RoundRecord(
        round=outcome.plan.number,
        lr=outcome.plan.lr,
        steps=outcome.plan.steps,
        target=evaluation.target,
        extraction=evaluation.extraction,
        clients=tally_clients(outcome.batches, dropouts.attacker, outcome.contributors),
        absent=dropouts.away,
        unaveraged=dropouts.unaveraged,
        resent=outcome.is_resent,
        relabelled=evaluation.relabelled,
        drift=evaluation.drift,
        within_class=evaluation.within_class,
        bytes=Traffic(
            activations=sum(batch.query_bytes for batch in outcome.batches),
            replies=sum(batch.reply_bytes for batch in outcome.batches),
            client_halves=outcome.fetched_bytes,
            updates=sum(cost.sent_bytes for cost in outcome.uploads),
            decryption=sum(cost.sent_bytes for cost in outcome.decryption),
        ),
        seconds=Seconds(
            training=outcome.training_seconds,
            averaging=outcome.ended - outcome.began - outcome.training_seconds,
            scoring=time.perf_counter() - outcome.ended,
        ),
        averaging_cpu_seconds=sum(cost.cpu_seconds for cost in outcome.uploads + outcome.decryption),
        defence_cpu_seconds=sum(cost.defence_seconds for cost in outcome.uploads),
    )
