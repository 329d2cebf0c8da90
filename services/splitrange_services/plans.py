"""What a round's plan means for an update. The client and the aggregator must agree on it."""

from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1.round_pb2 import RoundPlan


def is_control(plan: RoundPlan) -> bool:
    return plan.HasField("probe") and not plan.probe.defended


def encryption_in(plan: RoundPlan, encryption: EncryptionSettings) -> EncryptionSettings:
    """Sums over differing positions do not line up, so a round that is averaged has the shared mask."""
    if is_control(plan):
        return EncryptionSettings(fraction=0)
    is_probe = plan.HasField("probe")
    return encryption.model_copy(update={"mask": encryption.mask if is_probe and encryption.is_partial else "shared"})
