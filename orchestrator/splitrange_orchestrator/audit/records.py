"""The format of `audit.json`. Shares are 0 to 1, what was not measured is null, and `run` names a folder in `runs/`."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from splitrange.scoring.scores import Score
from splitrange.settings.audit_settings import DATA, MODEL
from splitrange_orchestrator.results.records import DataResult, FloorResult, Hardware, TheftAfter
from splitrange_orchestrator.units import counted
from splitrange_orchestrator.verdicts.leak_outcome import Exposure, LeakLimits
from splitrange_orchestrator.verdicts.theft_outcome import ALONE, CLIENT_HALF, LOCAL_HEAD, TRAIN_ME

Outcome = Literal["meets", "inconclusive", "fails"]
OUTCOMES: tuple[Outcome, ...] = ("meets", "inconclusive", "fails")
NOT_TRIED, OUT_OF_TIME = "it was not tried", "the time ran out"


def worst_of(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=OUTCOMES.index)


class Limits(BaseModel):
    """If `is_halfway`, each thief has a limit of its own, and `stolen` is that of the one with most images."""

    psnr_gain: float
    ssim_gain: float
    stolen: float | None
    accuracy_loss: float
    leaked: float = 0
    is_halfway: bool = False
    #: 0.6.0 confirmed nothing.
    seeds: int = 1

    @property
    def of_leaks(self) -> LeakLimits:
        return LeakLimits(self.psnr_gain, self.ssim_gain, self.leaked)


class Reconstruction(Exposure):
    """Of the strongest attacker, against the best guess from the label alone. `doubt` says why it might get more."""

    run: str
    psnr: float
    mse: float
    still_gaining: float
    is_early: bool = False
    doubt: str = ""
    picked_out: float | None = None
    was_cut_short: bool = False


class Theft(BaseModel):
    """By a client with `samples` real images. Scores are balanced, and `stolen` is under the best naming of classes.

    `target` is that of its own run, and `alone` what the thief gets without taking part.
    """

    attack: str
    run: str
    samples: int = 0
    stolen: float | None = None
    alone: float | None = None
    target: float | None = None
    limit: float | None = None
    has_collapsed: bool = False
    #: Its run was ended as soon as it seemed to be over the limit.
    was_cut_short: bool = False
    by_queries: list[TheftAfter] = []
    why_not: str = ""

    @property
    def name(self) -> str:
        return f"{self.attack} with {counted(self.samples, 'image')}" if self.samples else self.attack

    @property
    def sends_queries(self) -> bool:
        return self.attack not in (ALONE, CLIENT_HALF, LOCAL_HEAD, TRAIN_ME)


class Judgement(BaseModel):
    outcome: Outcome = "inconclusive"
    reason: str = ""


class CutFinding(BaseModel):
    """A cut that may be tried, and what the decoder got there with no defence, if it was."""

    cut: int | str
    layers: int
    is_counted: bool
    shape: tuple[int, ...]
    work: float
    reconstruction: Reconstruction | None = None
    floor: FloorResult | None = None
    leak: Judgement = Judgement()
    why_not: str = ""

    @property
    def short_name(self) -> str:
        return str(self.layers if self.is_counted else self.cut)

    @property
    def long_name(self) -> str:
        return f"{self.layers} {self.cut}" if self.is_counted and self.cut != self.layers else str(self.cut)


class Candidate(BaseModel):
    """A cut with its defences and other `changes` to the settings, on one seed. `why_not` says why a figure is missing.

    `baseline` is the model at the settings' own cut with no defence. The `confirmations` are on fresh seeds.
    """

    cut: int | str
    layers: int
    defences: list[str]
    changes: dict[str, int | str] = {}
    #: The client's multiplications, as a share of the undefended model's, and the bytes that it sends for a sample.
    work: float | None = None
    sample_bytes: int | None = None
    #: The weights that its defences add to the client half.
    added_weights: int = 0
    seed: int | None = None
    #: The run that gave `target`.
    run: str | None = None
    #: It was tried only on the model as that was trained without it, and leaked there.
    is_screened: bool = False
    baseline: Score | None = None
    target: Score | None = None
    reconstruction: Reconstruction | None = None
    floor: FloorResult | None = None
    thefts: list[Theft] = []
    why_not: str = ""
    outcome: Outcome = "inconclusive"
    leak: Judgement = Judgement()
    theft: Judgement = Judgement()
    accuracy: Judgement = Judgement()
    confirmations: list[Candidate] = []

    @property
    def worst_theft(self) -> Theft | None:
        """The one that is furthest over its limit, or nearest to it."""
        scored = (it for it in self.thefts if it.stolen is not None)
        return max(scored, key=lambda it: (it.limit is not None, (it.stolen or 0) - (it.limit or 0)), default=None)

    @property
    def largest_theft(self) -> Theft | None:
        """A thief with images has a higher limit, so it can get the most and not be the worst."""
        return max((it for it in self.thefts if it.stolen is not None), key=lambda it: it.stolen or 0, default=None)

    @property
    def decisive_theft(self) -> Theft | None:
        """The attack that must be seen to work: the first of those by the thief with most images."""
        return max((it for it in self.thefts if it.sends_queries), key=lambda it: it.samples, default=None)

    @property
    def accuracy_loss(self) -> float | None:
        """On its first seed."""
        return (
            self.baseline.balanced_accuracy - self.target.balanced_accuracy if self.baseline and self.target else None
        )

    def against(self, threat: str) -> Judgement:
        return {DATA: self.leak, MODEL: self.theft}[threat]

    def outcome_against(self, threats: Iterable[str]) -> Outcome:
        """With what it costs in accuracy."""
        return worst_of(it.outcome for it in (*map(self.against, threats), self.accuracy))

    @property
    def judgements(self) -> dict[str, Judgement]:
        return {"data leak": self.leak, "model theft": self.theft, "cost in accuracy": self.accuracy}


class ThreatFinding(BaseModel):
    """`as_given` judges the user's own settings, and `outcome` the best that was found.

    If that meets the limits, `cure` is its place among the candidates, and `recommended` names its file of settings.
    """

    outcome: Outcome = "inconclusive"
    as_given: Outcome = "inconclusive"
    recommended: str | None = None
    cure: int | None = None


class Audit(BaseModel):
    """The first of the `candidates` is the user's own settings.

    `recommended` meets the limits of all `threats` if `outcome` does. Otherwise it is the nearest that was measured
    against all of them, if any was.
    """

    format: int = 1
    status: Literal["running", "completed", "interrupted", "failed"] = "running"
    outcome: Outcome = "inconclusive"
    verdict: list[str] = []
    #: 0.6.0 had none.
    threats: dict[str, ThreatFinding] = {}
    recommended: Candidate | None = None
    limits: Limits
    data: DataResult | None = None
    start: Score | None = None
    target: Score | None = None
    cuts: list[CutFinding] = []
    candidates: list[Candidate] = []
    not_tested: list[str] = []
    lacks_public_weights: bool = False
    #: The thieves were given fewer steps of training than usual.
    has_hurried_thieves: bool = False
    #: Of the settings, data and code, which must be the same for the audit to go on.
    fingerprint: str = ""
    runs: int = 0
    seconds: float = 0
    versions: dict[str, str] = {}
    hardware: Hardware | None = None

    def cut_of(self, candidate: Candidate) -> CutFinding:
        return next(it for it in self.cuts if it.cut == candidate.cut)

    def controls_of(self, candidate: Candidate) -> list[Candidate]:
        return [it for it in self.candidates if it.cut == candidate.cut and not it.defences]

    def cure_of(self, threat: str) -> Candidate | None:
        return None if (place := self.threats[threat].cure) is None else self.candidates[place]
