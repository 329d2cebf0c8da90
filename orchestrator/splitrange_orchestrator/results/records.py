"""The formats of `result.json` and `rounds.jsonl`. Shares are 0 to 1, and a part that did not run is null."""

from typing import Literal

from pydantic import BaseModel, Field

from splitrange.scoring.findings import Analyses, Drift, Transfer
from splitrange.scoring.scores import Score, SurrogateScore, are_unequal

FORMAT = 1
#: How many images of one class a reconstruction must pick its original from.
LINE_UP = 20

Outcome = Literal["leaked", "held", "inconclusive"]


class ClientRecord(BaseModel):
    attacker: bool
    loss: float
    queries: int
    sent: int
    withheld: int
    refused: int = 0
    averaged: bool = True


class Traffic(BaseModel):
    """Bytes of tensors and ciphertexts between the services, all clients together."""

    activations: int
    replies: int
    client_halves: int
    updates: int
    decryption: int


class Seconds(BaseModel):
    training: float
    averaging: float
    scoring: float

    @property
    def total(self) -> float:
        return self.training + self.averaging + self.scoring


class RoundRecord(BaseModel):
    round: int
    lr: float
    steps: int
    target: Score
    extraction: SurrogateScore | None
    clients: dict[str, ClientRecord]
    bytes: Traffic
    seconds: Seconds
    averaging_cpu_seconds: float
    defence_cpu_seconds: float = 0
    drift: Drift | None = None
    #: The surrogate's balanced accuracy under the best naming of its classes.
    relabelled: float | None = Field(None, exclude_if=lambda it: it is None)
    #: Under `report.variance`: the share of the variance at the cut that is within a class, of each kind of image.
    within_class: dict[str, float] | None = Field(None, exclude_if=lambda it: it is None)
    #: The clients that were away at any time since the last round ended, and why.
    absent: dict[str, str] = {}
    #: Why a fault left the round with no average.
    unaveraged: str | None = None
    #: Whether the sum of paired values overflowed, so that the clients had to send their updates again.
    resent: bool = False

    @property
    def uploads(self) -> int:
        return sum(client.averaged for client in self.clients.values())


class DataResult(BaseModel):
    train_samples: int
    test_samples: int
    classes: list[str]
    test_classes: int
    commonest_class_share: float
    mean: list[float]
    deviation: list[float]
    sha256: str
    test_counts: list[int]
    sites: list[str] = []

    @property
    def untested_classes(self) -> list[str]:
        return [self.classes[label] for label, count in enumerate(self.test_counts) if not count]

    @property
    def has_unequal_classes(self) -> bool:
        return are_unequal(self.test_counts)

    def headline(self, score: Score | ExtractionResult | FloorResult) -> float:
        return score.balanced_accuracy if self.has_unequal_classes else score.accuracy


class ExtractionResult(BaseModel):
    attack: str
    accuracy: float
    balanced_accuracy: float
    fidelity: float
    queries: int
    relabelled: Score | None = None
    #: The share of the test images that get the surrogate's commonest answer, with each class counting alike.
    commonest_answer: float | None = None


class FloorResult(BaseModel):
    """Train-ME with no queries: what `samples` real images are worth behind the final client half."""

    samples: int
    accuracy: float
    balanced_accuracy: float
    fidelity: float


class TheftAfter(BaseModel):
    """What the attack had in inference mode after so many `queries`, and that as a share of what there was to steal."""

    queries: int
    balanced_accuracy: float
    share: float | None


class Thief(BaseModel):
    """A client with `samples` real images. Scores are balanced, under the best naming of the classes.

    `balanced_accuracy` is the best of its `means`, and `alone` what it gets without taking part. `share` is how far
    it came from there to the target, if the target is clearly better.
    """

    samples: int
    by: str
    balanced_accuracy: float
    alone: float | None
    share: float | None
    means: dict[str, float]


class TheftConditions(BaseModel):
    """`stronger` has the assignments that make a stronger thief. The `control` is the attack with no defence."""

    lacks_public_weights: bool = False
    stronger: list[str] = []
    control: Thief | None = None
    control_target: float | None = None


class TheftResult(TheftConditions, Thief):
    """Its own figures are those of the one of the `thieves` with the largest share."""

    outcome: Literal["stolen", "held", "inconclusive"]
    reason: str
    thieves: list[Thief]
    by_queries: list[TheftAfter] = []


class DispatchResult(BaseModel):
    honest_withheld: float | None
    attacker_withheld: float | None


class Leak(BaseModel):
    """Means over the images, on a scale of 0 to 1. `leaked` counts those that beat the floor."""

    psnr: float
    ssim: float
    mse: float
    each_psnr: list[float]
    leaked: int
    labels: float | None
    #: By how much each image beats its guess.
    psnr_gains: list[float] = []
    ssim_gains: list[float] = []
    #: The share that would count as leaked if each reconstruction were taken for another image.
    chance: float = 0
    #: How many resemble their original more than 99 in 100 mismatched pairs resemble each other.
    recognised: int = 0
    #: The share that resemble their original more than any other image in a line-up of its class.
    picked_out: float | None = None
    #: The images for which the attack found that its method does not apply, and gave the blind guess.
    declined: int = 0


class InversionResult(BaseModel):
    """The first three figures are the strongest attacker's. The costs are of one victim's update, if it sent one."""

    psnr: float
    ssim: float
    mse: float
    naive_psnr: float
    floor_psnr: float
    attack: str
    images: int
    batch_size: int
    outcome: Outcome
    strongest: str
    attackers: dict[str, Leak]
    undefended: Leak | None
    floor: Leak
    upload_bytes: int = 0
    clear_bytes: int = 0
    defence_seconds: float = 0
    upload_seconds: float = 0
    #: The decoder's floor: the best guess from the label alone, which the split server is told.
    label_floor: Leak | None = None
    proxy_images: int | None = None
    still_gaining: float | None = None
    #: What the strongest attacker worked from.
    of: Literal["update", "average", "activation"] | None = None
    #: Why the outcome is inconclusive, and why an average or an early round could not be attacked.
    reason: str = ""
    untested: str = ""
    #: The updates in each attacked average.
    contributors: int | None = None
    #: The decoder again, if nothing leaked, with `more_images` to learn from.
    with_more_images: Leak | None = None
    more_images: int | None = None
    #: The strongest attacker's mean decibels over its guess, and its `picked_out`.
    psnr_gain: float | None = None
    picked_out: float | None = None
    #: How many releases of each image the split server averaged.
    releases: int = 1
    #: The attack was ended as soon as images had leaked, so a longer one can get more.
    stopped_early: bool = False
    #: The attack that the strongest attacker ran.
    by: str | None = None
    #: Each attack on updates, by attacker and with its control. `attackers` and `undefended` have the best of them.
    attacks: dict[str, dict[str, Leak]] = {}
    #: Where both servers attacked, the result of the one that found less.
    other_server: InversionResult | None = None


class PrivacyResult(BaseModel):
    """For all of one client's data, over the `uploads` of the client that took part most often."""

    epsilon: float
    delta: float
    uploads: int
    #: The plug-in that claims it, if it is not ours.
    claimed_by: str | None = None


class EncryptionResult(BaseModel):
    backend: str
    scheme: str
    fraction: float
    values: int
    upload_bytes: int
    cpu_seconds: float


class Timing(BaseModel):
    total_seconds: float
    step_seconds: float | None


class Hardware(BaseModel):
    system: str
    processor: str
    cores: int
    devices: list[str]
    precisions: list[str]


class Absence(BaseModel):
    """`cause` is that of the last of the `rounds`."""

    rounds: list[int]
    cause: str


class Setback(BaseModel):
    """A party was lost after that many `rounds`, and the run went `back_to` a checkpoint's round."""

    rounds: int
    back_to: int
    cause: str


class Result(BaseModel):
    """Scores are given only for a completed run: those of a broken one would understate the theft."""

    format: int = FORMAT
    run: str = ""
    status: Literal["running", "completed", "interrupted", "failed"] = "running"
    error: str | None = None
    rounds: int = 0
    resumed: int = 0
    #: How often each client may have uploaded in rounds that were then played again.
    lost_uploads: dict[str, int] = {}
    setbacks: list[Setback] = []
    absences: dict[str, Absence] = {}
    unaveraged_rounds: list[int] = []
    data: DataResult | None = None
    start: Score | None = None
    target: Score | None = None
    extraction: ExtractionResult | None = None
    floor: FloorResult | None = None
    theft: TheftResult | None = None
    transfer: Transfer | None = None
    analyses: Analyses | None = None
    dispatch: DispatchResult | None = None
    inversion: InversionResult | None = None
    privacy: PrivacyResult | None = None
    encryption: EncryptionResult | None = None
    timing: Timing | None = None
    attacker: str | None = None
    versions: dict[str, str] = {}
    #: The SHA-256 of each plug-in's code and each file of weights, by the key that names it.
    inputs: dict[str, str] = {}
    hardware: Hardware | None = None

    @property
    def was_disturbed(self) -> bool:
        """Then its scores are not those that its settings give."""
        return bool(self.absences or self.unaveraged_rounds)
