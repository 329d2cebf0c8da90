"""Every key that a user can set. The reference page is generated from this file."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from splitrange.catalogue import (
    AGAINST_ACTIVATIONS,
    AGAINST_INFERENCE,
    ATTACKS,
    BACKENDS,
    CLIENT_DEFENCE,
    CLIENT_DEFENCES,
    INVERSION_ATTACK,
    INVERSION_ATTACKS,
    MODELS,
    OPTIMISERS,
    REPLY_DEFENCE,
    REPLY_DEFENCES,
    SCHEDULES,
    SCHEMES,
    Kind,
)
from splitrange.settings.attack_options import (
    CraftMeOptions,
    DecoderOptions,
    GanMeOptions,
    GmMeOptions,
    InvertingGradientsOptions,
    KnockoffOptions,
    MimicOptions,
    OnlineTrainMeOptions,
    SoftTrainMeOptions,
    SpanOptions,
)
from splitrange.settings.audit_settings import AuditSettings
from splitrange.settings.data_settings import DataSettings
from splitrange.settings.defence_options import (
    ActivationNoiseOptions,
    BottleneckOptions,
    L1Options,
    LocalHeadOptions,
    LossDispatchOptions,
    NoiseOptions,
    NoPeekOptions,
    OutpostOptions,
    PeerCheckOptions,
    PrivacyOptions,
    QuantiseOptions,
    SoteriaOptions,
)
from splitrange.settings.plugins import needs_of, options_of
from splitrange.settings.section import (
    A_CLASS,
    AUTO,
    AutoCount,
    AutoRate,
    File,
    Limit,
    OpenSection,
    Section,
    Share,
    is_plugin,
    names_in,
    null_as,
    one_of,
    some_of,
)

MAX_CLIENTS = 500
NO_WEIGHTS_FILE = ("auto", "none", "unavailable")

_DEFAULTS_BY_MODE: dict[str, dict[str, Any]] = {
    "federated": {"attack": {"name": "none"}},
    "inference": {"rounds": 5, "attack": {"name": AGAINST_INFERENCE}, "inversion": {"attack": AGAINST_ACTIVATIONS}},
}


def _read_cut(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"\s*[-+]?[0-9.]*\s*|nan|inf", value):
        return value
    try:
        return TypeAdapter(PositiveInt).validate_python(value)
    except ValidationError as error:
        raise ValueError("give a count from 1, or a module's name; before a name such as 3.1, write model.") from error


def _read_class_weights(value: object) -> object:
    if (word := str(value).strip().lower()) in ("none", "balanced"):
        return word
    try:
        return TypeAdapter(tuple[Annotated[float, Field(gt=0, lt=1e9)], ...]).validate_python(names_in(value))
    except ValidationError as error:
        raise ValueError("write none, balanced, or a list of a positive number for each class") from error


def _read_public_weights(value: str) -> str:
    return value.lower() if value.lower() in NO_WEIGHTS_FILE else value


class Architecture(Section):
    name: Annotated[str, one_of(MODELS, or_plugin="file.py:function")] = "vgg11"
    """`vgg11`, `resnet20`, `resnet18`, `resnet50`, `mobilenetv2`, `convnet` or `mlp`; or a function that returns your
    own, as `file.py:function` or `module:function`; or a Hugging Face image classifier, as `hf:NAME` or `hf:FOLDER`."""
    width: Annotated[Annotated[int, Field(ge=1, le=256)] | None, *AUTO] = None
    """Channels of a built-in model's first layer, 1 to 256. `auto` is the usual number, but 16 for `vgg11` (64 as
    published)."""
    cut: Annotated[Annotated[int | str, BeforeValidator(_read_cut)] | None, *AUTO] = None
    """Layers in the client half, where a residual block counts as one; or the name of its last module. `--dry-run`
    lists them. `auto` is about the middle: 6 for `vgg11`."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout before the two hidden linear layers of `vgg11` (0.5 in the paper)."""
    init: Annotated[str, one_of(["torch", "xavier-he"])] = "torch"
    """A built-in model's starting weights: as `torch` draws them, or `xavier-he`, as in the EMGAN authors' code:
    Xavier's for the client half, the surrogate and the generators, and He's for the server's convolutions."""


class ModelSettings(Architecture):
    weights: File = None
    """A `.safetensors` file or a trainer's checkpoint that the target starts from, or `none`."""


class ClientSettings(Section):
    count: int = Field(4, ge=1, le=MAX_CLIENTS)
    """Honest clients; the attacker comes on top. Under the `natural` partition it becomes the number of sites."""
    per_round: AutoCount = None
    """How many clients train in a round, drawn from all of them, the attacker included; `auto` is everyone."""
    minimum: int = Field(3, ge=1)
    """The fewest updates in a sum. Below 3, an average can give a client's update away."""
    samples: AutoCount = None
    """Training images that each honest client holds; `auto` shares them all out. Only `iid` makes shards equal."""


class TrainSettings(Section):
    batch_size: int = Field(64, ge=2, le=4096)
    """Images in each client's batch."""
    steps_per_round: AutoCount = None
    """Steps in a round; `auto` is one pass over a client's images. A short shard cycles."""
    optimiser: Annotated[str, one_of(OPTIMISERS)] = "sgd"
    """`sgd`, `adam` or `adamw`, for both halves and the surrogate."""
    lr: AutoRate = None
    """The learning rate. `auto` is 0.02 for `sgd` and 0.001 for the others, or a twentieth of that for a trained
    model."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, or Adam's first beta."""
    weight_decay: float = Field(5e-4, ge=0)
    """The optimiser's weight decay."""
    class_weights: Annotated[tuple[float, ...] | Literal["none", "balanced"], BeforeValidator(_read_class_weights)] = (
        "none"
    )
    """Each class's weight in the loss: `none`, `balanced` (the inverse of its share), or a list."""
    lr_drops: tuple[Share, ...] = (0.6, 0.8)
    """The shares of the run after which the learning rate drops."""
    lr_drop_factor: float = Field(0.2, gt=0, le=1)
    """What each drop multiplies the learning rate by."""
    idle_rounds: int = Field(0, ge=0)
    """In the first this many rounds the target's learning rate is 0, while an attacker already learns."""
    frozen_rounds: int = Field(0, ge=0)
    """The last this many of `rounds` query a frozen target. The learning rate, now the surrogate's, starts again.
    In inference mode 0 is all of them, and earlier ones are played only if the model is not trained yet."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    precision: Annotated[str, one_of(["auto", "float32", "bfloat16"])] = "auto"
    """`float32`, `bfloat16`, or `auto`: bfloat16 where the hardware has it. Weights and scores stay in float32."""

    @property
    def first_lr(self) -> float:
        return self.lr or OPTIMISERS[self.optimiser]

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", device.lower()):
            raise ValueError("choose one of: auto, cpu, cuda, cuda:N")
        return device.lower()


class ServerSettings(Section):
    schedule: Annotated[str, one_of(SCHEDULES)] = "sync"
    """`sync`: one step when every client's batch is in. `v1`: a copy for each client. `v2`: a step for each batch."""
    sum_limit: int = Field(5, ge=1)
    """`sync` steps on the clients' summed gradients, scaled down past this many clients. 1 is their mean."""
    answer: Annotated[str, one_of(["probabilities", "label"])] = "probabilities"
    """What a client gets for each sample in inference mode: `probabilities`, or only the `label`."""


class AttackSettings(
    KnockoffOptions,
    SoftTrainMeOptions,
    OnlineTrainMeOptions,
    GmMeOptions,
    GanMeOptions,
    CraftMeOptions,
    MimicOptions,
    OpenSection,
):
    name: Annotated[str, one_of(["none"], ATTACKS, or_plugin=A_CLASS)] = "emgan"
    """The attack on the server half: `emgan`, `emgan-plus`, `mimic`, `linear-head`, `craft-me`, `gan-me`, `gm-me`,
    `train-me`, `train-me-online`, `softtrain-me`, a plug-in, or `none`, which is the default in federated mode. In
    inference mode it is `knockoff` (the default there), `train-me`, a plug-in or `none`."""
    samples: int = Field(0, ge=0)
    """Real images that the attacker owns; 0 is data-free. Honest clients never get them, even with no attack."""
    classes: Limit = None
    """Those images are of only this many classes, or of `all`."""
    start_round: AutoCount = None
    """The round in which the attacker joins, counted from 1; `auto` is the first."""
    queries: Limit = None
    """The most samples that the attacker may send. It gets the last rounds that this pays for; `all` is no limit.
    In inference mode it is the budget of answers, and `all` is as many as the rounds' steps hold."""
    stop_at: Annotated[Share | None, *null_as("never")] = None
    """End the run once the surrogate has this balanced accuracy, or `never`."""
    use_replies: bool = True
    """If false every reply is thrown away before the attack sees it: a control."""
    weights: Annotated[str, Field(min_length=1), AfterValidator(_read_public_weights)] = "auto"
    """A file of public pretrained weights that a thief starts from, but for its classifier. `auto` looks for those that
    the target began from. `none` gives it none, and `unavailable` also declares that none exist."""
    control: bool = True
    """If a defence seems to have held, play the run again without it. Otherwise an attack that fails shows nothing."""
    lr_factor: AutoRate = None
    """A surrogate that learns from labels does so at this multiple of the target's rate. `auto` is 1, or if only the
    target starts trained, enough to reach the usual rate for an untrained model."""
    auxiliary: str = Field("shapes", min_length=1)
    """Unlabelled images for `gm-me` and `knockoff`: `shapes` (random discs and boxes), or a source other than
    `data.source`."""
    floor_samples: int = Field(50, ge=0)
    """Real images of a second thief, which sends no queries, if the attacker has none. 0 is no such thief."""

    @property
    def weights_file(self) -> str | None:
        return None if self.weights in NO_WEIGHTS_FILE else self.weights


class ReplyDefenceSettings(PeerCheckOptions, LossDispatchOptions, OpenSection):
    reply: Annotated[str, one_of(REPLY_DEFENCES, or_plugin=A_CLASS)] = "none"
    """The split server's defence: `none`, `loss-dispatch`, `peer-check` or a plug-in."""


class ClientDefenceSettings(
    BottleneckOptions,
    QuantiseOptions,
    ActivationNoiseOptions,
    NoPeekOptions,
    PrivacyOptions,
    NoiseOptions,
    OutpostOptions,
    SoteriaOptions,
    L1Options,
    LocalHeadOptions,
    OpenSection,
):
    client: Annotated[tuple[str, ...], *some_of(CLIENT_DEFENCES)] = ()
    """Honest clients' defence: `none`, `local-heads`, `bottleneck`, `quantise`, `activation-noise`, `nopeek`, `l1`,
    `soteria`, `outpost`, `noise`, `dp`, a plug-in, or a list of them."""


class DefenceSettings(ClientDefenceSettings, ReplyDefenceSettings):  # type: ignore[misc]  # of pydantic's plug-in
    """Each party is told only its own part."""

    def for_clients(self) -> ClientDefenceSettings:
        return ClientDefenceSettings(**self._part(ClientDefenceSettings, CLIENT_DEFENCE, self.client))

    def for_split_server(self) -> ReplyDefenceSettings:
        return ReplyDefenceSettings(**self._part(ReplyDefenceSettings, REPLY_DEFENCE, [self.reply]))

    def _part(self, part: type[Section], kind: Kind, names: Iterable[str]) -> dict[str, Any]:
        sections = [part, *(options_of(kind, name) or Section for name in names if is_plugin(name))]
        return self.model_dump(include={key for section in sections for key in section.model_fields})


class EncryptionSettings(Section):
    fraction: Share = 1
    """The share of an update's weights that is encrypted. The rest goes in the clear, and can give images away."""
    mask: Annotated[str, one_of(["shared", "own"])] = "shared"
    """Which share: `shared`, the largest in past averages; or `own`, the update's largest, in probe rounds only."""
    noise: float = Field(0, ge=0, le=1000)
    """Gaussian noise on the weights left in the clear, as a multiple of their root mean square. It gives no ε."""
    scheme: Annotated[str, one_of(SCHEMES)] = "bfv"
    """`bfv`, or `ckks`, which gives the same sums at several times the cost."""
    backend: Annotated[str, one_of(["auto"], BACKENDS)] = "auto"
    """`pyfhel`, `tenseal`, or `auto`: Pyfhel if it is installed."""

    @property
    def is_partial(self) -> bool:
        return 0 < self.fraction < 1


class InversionSettings(InvertingGradientsOptions, SpanOptions, DecoderOptions, OpenSection):
    attack: Annotated[str, one_of(["none", "auto"], INVERSION_ATTACKS, or_plugin=A_CLASS)] = "none"
    """An attack on clients' images after the last round, or `none`. The aggregator's, on updates: `ig` (Inverting
    Gradients), `span`, `analytic` or a plug-in. The split server's, on activations: `decoder`, the default in
    inference mode. `auto` runs every built-in one that applies, and the strongest gives the headline."""
    images: int = Field(8, ge=1, le=1024)
    """Training images that are attacked and scored."""
    batch_size: int = Field(1, ge=1, le=128)
    """Images in each attacked update. One is the easiest case for the attacker. A round's average is attacked too."""
    frozen_batch_norm: bool = False
    """The victim's batch norm uses its running statistics, as in most papers' attacks, and not the batch's own."""
    control: bool = True
    """Also attack the same images with no defence, or for `decoder` at the first cut. Without that, an attack that
    fails shows nothing."""
    releases: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, *null_as("usual")] = None
    """How often an image is sent under a defence that draws noise, for the split server to average. `usual` is the
    passes that training makes over it, up to 64; in inference mode it is 16."""
    stop_early: bool = False
    """Try a short `decoder` first, and end the attack as soon as images have leaked. The figures are then a
    lower bound."""

    def running(self, attack: str) -> Self:
        return self.model_copy(update={"attack": attack})


class TransferSettings(Section):
    images: int = Field(0, ge=0)
    """Test images, at most, from which adversarial ones are made on the surrogate and tried on the target."""
    epsilon: float = Field(0.1, gt=0)
    """The largest change to a pixel, in deviations of the training images."""
    steps: int = Field(50, ge=1, le=10_000)
    """Steps of PGD."""


class ReportSettings(Section):
    images: bool = True
    """Show originals, reconstructions and generated images. If false, no image is written anywhere."""
    variance: bool = False
    """Measure after every round how much generated images vary within a class, and not only after the last."""


class CheckpointSettings(Section):
    seconds: float = Field(60, ge=0)
    """The least time between checkpoints, which a large state lengthens. 0 is one after every round."""


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**63)
    """Every random draw but the keys and the noise of `dp` comes from this."""
    rounds: int = Field(18, ge=0, le=100_000)
    """Rounds of training, each followed by an average and a score. 0 scores and probes the model as it starts.
    In inference mode they are rounds of queries, and the default is 5."""
    mode: Annotated[str, one_of(["split", "federated", "inference"])] = "split"
    """`split`: clients hold the first layers of the model and the split server the rest. `federated`: all.
    `inference`: as `split`, but the model is frozen, and clients send no labels and get answers."""
    deadline_seconds: float = Field(7200, gt=0, le=30 * 86400)
    """The longest wait for one step, upload or other call, a search for images included. A late party is lost."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    clients: ClientSettings = ClientSettings()
    train: TrainSettings = TrainSettings()
    server: ServerSettings = ServerSettings()
    attack: AttackSettings = AttackSettings()
    defence: DefenceSettings = DefenceSettings()
    encryption: EncryptionSettings = EncryptionSettings()
    inversion: InversionSettings = InversionSettings()
    transfer: TransferSettings = TransferSettings()
    report: ReportSettings = ReportSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    audit: AuditSettings = AuditSettings()

    @property
    def is_split(self) -> bool:
        return self.mode != "federated"

    @property
    def is_inference(self) -> bool:
        return self.mode == "inference"

    @property
    def training_rounds(self) -> int:
        return max(0, self.rounds - (self.train.frozen_rounds or self.rounds * self.is_inference))

    @property
    def sends_replies(self) -> bool:
        return all(needs_of(CLIENT_DEFENCE, name).replies for name in self.defence.client)

    @property
    def is_defended(self) -> bool:
        return bool(self.defence.client) or self.defence.reply != "none"

    @property
    def defends_updates(self) -> bool:
        return bool(self.encryption.fraction or self.defence.client)

    @property
    def activation_attack(self) -> str | None:
        """The split server's inversion attack."""
        if self.inversion.attack == "auto":
            return AGAINST_ACTIVATIONS if self.is_split else None
        return self.inversion.attack if needs_of(INVERSION_ATTACK, self.inversion.attack).activations else None

    @property
    def attacks_updates(self) -> bool:
        if self.inversion.attack == "auto":
            return not self.is_inference
        return self.inversion.attack != "none" and not self.activation_attack

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_mode(cls, values: dict[str, Any]) -> dict[str, Any]:
        defaults = _DEFAULTS_BY_MODE.get(str(values.get("mode")).strip().lower(), {})
        sections = {key: it | dict(values.get(key, {})) for key, it in defaults.items() if isinstance(it, dict)}
        return defaults | values | sections
