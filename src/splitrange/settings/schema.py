"""Every key that a user can set. The reference page is generated from this file."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from splitrange.catalogue import ATTACKS, BACKENDS, MODELS, REPLY_DEFENCES
from splitrange.settings.options import EmganOptions, LossDispatchOptions
from splitrange.settings.section import AutoCount, Section, Share, one_of

MAX_CLIENTS = 500


class DataSettings(Section):
    source: str = Field("fashion-sample", min_length=1)
    """`fashion-sample` (in the package), `cifar10` (downloaded), or the path of an `.npz` file."""
    train_samples: AutoCount = None
    """Use only this many training images; `auto` is all of them."""
    test_samples: AutoCount = None
    """Use only this many test images; `auto` is all of them."""
    size: AutoCount = None
    """The side that images are resized to, 8 to 256; `auto` is their longer side."""
    partition: Annotated[str, one_of(["iid"])] = "iid"
    """`iid` gives every client the same mix of classes."""
    crop: int = Field(0, ge=0)
    """Augmentation: shift images by up to this many pixels (pad and crop)."""
    flip: bool = False
    """Augmentation: mirror half of the images."""
    rotate: float = Field(0, ge=0, le=180)
    """Augmentation: rotate images by up to this many degrees."""


class ModelSettings(Section):
    name: Annotated[str, one_of(MODELS)] = "vgg11"
    """`vgg11`: VGG-11 with batch norm."""
    width: int = Field(16, ge=1, le=256)
    """Channels of the first layer (64 as published)."""
    cut: int = Field(6, ge=1)
    """Weight layers in the client half."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout before the two hidden linear layers (0.5 in the paper)."""


class ClientSettings(Section):
    count: int = Field(4, ge=1, le=MAX_CLIENTS)
    """Honest clients; the attacker comes on top."""
    per_round: AutoCount = None
    """How many clients train in a round, drawn from all of them, the attacker included; `auto` is everyone."""
    minimum: int = Field(3, ge=1)
    """The fewest updates in a sum. Below 3, an average can give a client's update away."""
    samples: AutoCount = None
    """Training images that each honest client holds; `auto` shares them all out equally."""


class TrainSettings(Section):
    batch_size: int = Field(64, ge=2, le=4096)
    """Images in each client's batch."""
    steps_per_round: AutoCount = None
    """Steps in a round; `auto` is one pass over a client's images. A short shard cycles."""
    lr: float = Field(0.02, gt=0)
    """SGD's learning rate, for both halves and the surrogate."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum."""
    weight_decay: float = Field(5e-4, ge=0)
    """SGD's weight decay."""
    lr_drops: tuple[Share, ...] = (0.6, 0.8)
    """The shares of the run after which the learning rate drops."""
    lr_drop_factor: float = Field(0.2, gt=0, le=1)
    """What each drop multiplies the learning rate by."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    precision: Annotated[str, one_of(["auto", "float32", "bfloat16"])] = "auto"
    """`float32`, `bfloat16`, or `auto`: bfloat16 where the hardware has it. Weights and scores stay in float32."""

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", device.lower()):
            raise ValueError("choose one of: auto, cpu, cuda, cuda:N")
        return device.lower()


class ServerSettings(Section):
    schedule: Annotated[str, one_of(["sync"])] = "sync"
    """`sync`: one server half, which steps once every client has sent its batch."""
    sum_limit: int = Field(5, ge=1)
    """The server half steps on the clients' summed gradients, scaled down past this many clients. 1 is their mean."""


class AttackSettings(EmganOptions):
    name: Annotated[str, one_of(["none"], ATTACKS)] = "emgan"
    """`emgan` or `none`."""
    samples: int = Field(0, ge=0)
    """Real images that the attacker owns; 0 is data-free. Honest clients never get them, even with no attack."""
    start_round: AutoCount = None
    """The round in which the attacker joins, counted from 1; `auto` is the second, if there is one."""


class DefenceSettings(LossDispatchOptions):
    reply: Annotated[str, one_of(REPLY_DEFENCES)] = "none"
    """The split server's defence: `none` or `loss-dispatch`."""


class EncryptionSettings(Section):
    fraction: float = 1
    """1 encrypts the whole update; 0 sends it in the clear."""
    scheme: Annotated[str, one_of(["bfv"])] = "bfv"
    """`bfv`: exact sums of fixed-point values."""
    backend: Annotated[str, one_of(["auto"], BACKENDS)] = "auto"
    """`pyfhel`, `tenseal`, or `auto`: Pyfhel if it is installed."""

    @field_validator("fraction")
    @classmethod
    def _all_or_nothing(cls, fraction: float) -> float:
        if fraction not in (0, 1):
            raise ValueError("choose 1 (encrypt everything) or 0 (nothing)")
        return fraction


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**63)
    """Every random draw but the keys comes from this."""
    rounds: int = Field(18, ge=1, le=100_000)
    """Rounds of training, each followed by an average and a score."""
    mode: Annotated[str, one_of(["split"])] = "split"
    """`split`: clients hold the first layers of the model and the split server the rest."""
    deadline_seconds: float = Field(7200, gt=0, le=30 * 86400)
    """The longest that any one call may take. A round's training is one call."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    clients: ClientSettings = ClientSettings()
    train: TrainSettings = TrainSettings()
    server: ServerSettings = ServerSettings()
    attack: AttackSettings = AttackSettings()
    defence: DefenceSettings = DefenceSettings()
    encryption: EncryptionSettings = EncryptionSettings()
