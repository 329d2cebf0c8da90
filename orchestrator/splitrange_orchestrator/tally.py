"""Adding up steps into a round's record, and rounds into a run's figures."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median

from splitrange.settings.schema import Settings
from splitrange_orchestrator.records import ClientRecord, DispatchResult, EncryptionResult, RoundRecord, Traffic
from splitrange_protos.v1.split_server_pb2 import StepRecord


def tally_clients(steps: Sequence[StepRecord], attacker: str | None) -> dict[str, ClientRecord]:
    # Every step lists its batches in roster order.
    return {
        batches[0].client: ClientRecord(
            attacker=batches[0].client == attacker,
            loss=fmean(batch.loss for batch in batches),
            queries=sum(batch.samples for batch in batches),
            sent=sum(not batch.withheld for batch in batches),
            withheld=sum(batch.withheld for batch in batches),
        )
        for batches in zip(*(step.batches for step in steps), strict=True)
    }


def clients_in(rounds: Iterable[RoundRecord], *, attacker: bool) -> list[ClientRecord]:
    return [client for record in rounds for client in record.clients.values() if client.attacker == attacker]


def withheld_share(clients: Sequence[ClientRecord]) -> float | None:
    return sum(c.withheld for c in clients) / sum(c.withheld + c.sent for c in clients) if clients else None


def tally_dispatch(rounds: Sequence[RoundRecord]) -> DispatchResult:
    return DispatchResult(
        honest_withheld=withheld_share(clients_in(rounds, attacker=False)),
        attacker_withheld=withheld_share(clients_in(rounds, attacker=True)),
    )


def tally_encryption(rounds: Sequence[RoundRecord], settings: Settings, values: int) -> EncryptionResult:
    return EncryptionResult(
        **settings.encryption.model_dump(),
        values=values,
        upload_bytes=round(median(record.bytes.updates / len(record.clients) for record in rounds)),
        cpu_seconds=median(record.averaging_cpu_seconds for record in rounds),
    )


def tally_traffic(rounds: Sequence[RoundRecord]) -> Traffic:
    return Traffic(**{kind: sum(getattr(record.bytes, kind) for record in rounds) for kind in Traffic.model_fields})


def step_seconds(rounds: Sequence[RoundRecord]) -> float | None:
    return median(record.seconds.training / record.steps for record in rounds) if rounds else None
