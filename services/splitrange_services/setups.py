"""What the orchestrator tells each blank service. A party learns nothing of the run but its own setup."""

from splitrange.data.batches import Augmentation
from splitrange.data.dataset import PixelStatistics
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import (
    AttackSettings,
    ClientDefenceSettings,
    EncryptionSettings,
    InversionSettings,
    ReplyDefenceSettings,
    ServerSettings,
    TrainSettings,
)
from splitrange.settings.section import Section

# Before the names of the public weights that an attacker brings.
PUBLIC = "public."


class ServerAttackSetup(Section):
    """The attacker knows the defence, but none of its random draws."""

    inversion: InversionSettings
    defence: ClientDefenceSettings
    statistics: PixelStatistics
    device: str
    seed: int


class SplitServerSetup(Section):
    spec: ModelSpec
    train: TrainSettings
    server: ServerSettings
    defence: ReplyDefenceSettings
    sends_replies: bool
    seed: int
    server_attack: ServerAttackSetup | None = None


class AggregatorSetup(Section):
    """`key_service` is `None` if updates go in the clear, and `server_attack` if no inversion attack is to run."""

    spec: ModelSpec
    defence: ClientDefenceSettings
    minimum: int
    encryption: EncryptionSettings
    key_service: str | None
    keeps_first_average: bool
    server_attack: ServerAttackSetup | None


class KeyServiceSetup(Section):
    values: int
    minimum: int
    encryption: EncryptionSettings


class AttackSetup(Section):
    """`steps` is how many its budget pays for."""

    options: AttackSettings
    steps: int
    auxiliary_images: int
    public_weights: tuple[str, ...] = ()


class ClientSetup(Section):
    """`attack` is `None` for an honest client. `split_server`, if there is one, and `aggregator` are addresses.

    A `resident` client holds on to its memory between rounds, which is faster.
    """

    spec: ModelSpec
    train: TrainSettings
    statistics: PixelStatistics
    augmentation: Augmentation
    samples: int
    attack: AttackSetup | None
    defence: ClientDefenceSettings
    encryption: EncryptionSettings
    split_server: str | None
    answer: str
    aggregator: str
    resident: bool
    seed: int
