"""What a round means for an update. The parties must agree on it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from splitrange.encryption.cipher import PLAIN_MODULUS, Cipher, open_cipher
from splitrange.encryption.packing import widest_modulus
from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1.round_pb2 import RoundKind, RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord


def is_discarded(plan: RoundPlan) -> bool:
    """Whether what is learned in the round leaves the models as they were."""
    return plan.kind in (RoundKind.PROBE, RoundKind.WARM_UP)


def is_frozen(kind: RoundKind.ValueType) -> bool:
    """Whether nothing is learned in such a round, and so nothing uploaded."""
    return kind in (RoundKind.FROZEN, RoundKind.INFERENCE)


def has_labels(plan: RoundPlan) -> bool:
    return plan.kind != RoundKind.INFERENCE and not plan.probe.unlabelled


def is_control(plan: RoundPlan) -> bool:
    return plan.kind == RoundKind.PROBE and not plan.probe.defended


def is_single_probe(plan: RoundPlan) -> bool:
    return plan.kind == RoundKind.PROBE and not plan.probe.averaged


def encryption_in(plan: RoundPlan, encryption: EncryptionSettings) -> EncryptionSettings:
    """Sums over differing positions do not line up, so a round that is averaged has the shared mask."""
    if is_control(plan):
        return EncryptionSettings(fraction=0)
    mask = encryption.mask if is_single_probe(plan) and encryption.is_partial else "shared"
    return encryption.model_copy(update={"mask": mask})


def cipher_for(plan: RoundPlan, encryption: EncryptionSettings, *, makes_key: bool = False) -> Cipher[Any]:
    modulus = widest_modulus(plan.contributors) if plan.paired else PLAIN_MODULUS
    return open_cipher(encryption, None if makes_key else plan.public_key, modulus)


def kept_out(batches: Sequence[StepRecord.Batch]) -> list[str]:
    """The clients that are left out of a round's average: those with most of their batches refused."""
    sent, refused = Counter(it.client for it in batches), Counter(it.client for it in batches if it.refused)
    return [client for client, count in refused.items() if 2 * count > sent[client]]
