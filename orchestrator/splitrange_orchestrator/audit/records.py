"""The format of `audit.json`. Shares are 0 to 1, what was not measured is null, and `run` names a folder in `runs/`."""

from typing import Literal

from pydantic import BaseModel

from splitrange.scoring.scores import Score
from splitrange_orchestrator.results.records import DataResult, FloorResult, Hardware
from splitrange_orchestrator.units import counted
from splitrange_orchestrator.verdicts.leak_outcome import Exposure, LeakLimits
from splitrange_orchestrator.verdicts.theft_outcome import ALONE, LOCAL_HEAD, TRAIN_ME

Outcome = Literal["meets", "inconclusive", "fails"]
OUTCOMES: tuple[Outcome, ...] = ("meets", "inconclusive", "fails")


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
    why_not: str = ""

    @property
    def name(self) -> str:
        return f"{self.attack} with {counted(self.samples, 'image')}" if self.samples else self.attack

    @property
    def sends_queries(self) -> bool:
        return self.attack not in (ALONE, LOCAL_HEAD, TRAIN_ME)


class Judgement(BaseModel):
    outcome: Outcome = "inconclusive"
    reason: str = ""


class CutFinding(BaseModel):
    """With no defence, on the model as it was trained at the settings' own cut, and as it was after round 1."""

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
    """A cut with its defences, on one seed. `why_not` says why it has no run without an attacker.

    `baseline` is the model at the settings' own cut with no defence. The `confirmations` are on fresh seeds.
    """

    cut: int | str
    layers: int
    defences: list[str]
    seed: int | None = None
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
    def judgements(self) -> dict[str, Judgement]:
        return {"data leak": self.leak, "model theft": self.theft, "cost in accuracy": self.accuracy}


class Audit(BaseModel):
    """`recommended` meets the limits only if `outcome` does. Otherwise it is the nearest that was tried."""

    format: int = 1
    status: Literal["running", "completed", "interrupted", "failed"] = "running"
    outcome: Outcome = "inconclusive"
    verdict: list[str] = []
    recommended: Candidate | None = None
    limits: Limits
    data: DataResult | None = None
    start: Score | None = None
    target: Score | None = None
    cuts: list[CutFinding] = []
    candidates: list[Candidate] = []
    not_tested: list[str] = []
    lacks_public_weights: bool = False
    runs: int = 0
    seconds: float = 0
    versions: dict[str, str] = {}
    hardware: Hardware | None = None

    def cut_of(self, candidate: Candidate) -> CutFinding:
        return next(it for it in self.cuts if it.cut == candidate.cut)

    def control_of(self, candidate: Candidate) -> Candidate | None:
        return next((it for it in self.candidates if it.cut == candidate.cut and not it.defences), None)
