"""What the orchestrator tells each blank service. A party learns nothing of the run but its own setup."""

from splitrange.data.batches import Augmentation
from splitrange.data.dataset import PixelStatistics
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import AttackSettings, DefenceSettings, ServerSettings, TrainSettings
from splitrange.settings.section import Section


class SplitServerSetup(Section):
    spec: ModelSpec
    train: TrainSettings
    server: ServerSettings
    defence: DefenceSettings
    seed: int


class AggregatorSetup(Section):
    """`backend` and `key_service` are `None` if updates go in the clear."""

    spec: ModelSpec
    minimum: int
    backend: str | None
    key_service: str | None


class KeyServiceSetup(Section):
    values: int
    minimum: int
    backend: str


class ClientSetup(Section):
    """`attack` is `None` for an honest client. `split_server` and `aggregator` are addresses."""

    spec: ModelSpec
    train: TrainSettings
    statistics: PixelStatistics
    augmentation: Augmentation
    samples: int
    attack: AttackSettings | None
    backend: str | None
    split_server: str
    aggregator: str
    seed: int
