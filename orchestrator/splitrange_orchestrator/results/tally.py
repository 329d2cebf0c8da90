"""Adding up steps into a round's record, and rounds into a run's figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from splitrange.settings.schema import Settings
from splitrange_orchestrator.results.records import (
    Absence,
    ClientRecord,
    DispatchResult,
    EncryptionResult,
    InversionResult,
    RoundRecord,
    Traffic,
)
from splitrange_protos.v1.split_server_pb2 import StepRecord


def tally_clients(
    batches: Sequence[StepRecord.Batch], attacker: str | None, contributors: Sequence[str]
) -> dict[str, ClientRecord]:
    by_client = defaultdict(list)
    for batch in batches:
        by_client[batch.client].append(batch)
    return {
        client: ClientRecord(
            attacker=client == attacker,
            loss=fmean(batch.loss for batch in its_batches),
            queries=sum(batch.samples for batch in its_batches),
            sent=sum(batch.reply_bytes > 0 for batch in its_batches),
            withheld=sum(batch.withheld for batch in its_batches),
            refused=sum(batch.refused for batch in its_batches),
            averaged=client in contributors,
        )
        for client, its_batches in by_client.items()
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


def tally_encryption(
    rounds: Sequence[RoundRecord], inversion: InversionResult | None, settings: Settings, values: int
) -> EncryptionResult | None:
    """Of the probe rounds, if no others had an upload."""
    rounds = [record for record in rounds if record.uploads]
    # Round 1 has no average to choose a mask or pairs by, and so is not typical.
    if typical := rounds[1:] or rounds:
        upload_bytes = round(median(record.bytes.updates / record.uploads for record in typical))
        cpu_seconds = median(record.averaging_cpu_seconds for record in typical)
    elif inversion and inversion.upload_bytes:
        upload_bytes, cpu_seconds = inversion.upload_bytes, inversion.upload_seconds
    else:
        return None
    return EncryptionResult(
        **settings.encryption.model_dump(), values=values, upload_bytes=upload_bytes, cpu_seconds=cpu_seconds
    )


def tally_absences(rounds: Sequence[RoundRecord]) -> dict[str, Absence]:
    causes = {name: cause for record in rounds for name, cause in record.absent.items()}
    return {
        name: Absence(rounds=[record.round for record in rounds if name in record.absent], cause=cause)
        for name, cause in causes.items()
    }


def most_uploads(training_rounds: Sequence[RoundRecord], lost: dict[str, int]) -> int:
    """An update that was sent counts, whether or not it was averaged."""
    kept = Counter(name for record in training_rounds for name in record.clients)
    return max((kept + Counter(lost)).values())


def tally_traffic(rounds: Sequence[RoundRecord]) -> Traffic:
    return Traffic(**{kind: sum(getattr(record.bytes, kind) for record in rounds) for kind in Traffic.model_fields})


def step_seconds(rounds: Sequence[RoundRecord]) -> float | None:
    return median(record.seconds.training / record.steps for record in rounds) if rounds else None
