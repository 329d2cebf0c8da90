"""The format of `audit.json`. Shares are 0 to 1, what was not measured is null, and `run` names a folder in `runs/`."""

from typing import Literal

from pydantic import BaseModel

from splitrange.scoring.scores import Score
from splitrange_orchestrator.records import DataResult, FloorResult, Hardware

Outcome = Literal["meets", "inconclusive", "fails"]
OUTCOMES: tuple[Outcome, ...] = ("meets", "inconclusive", "fails")


class Limits(BaseModel):
    psnr_gain: float
    ssim_gain: float
    stolen: float | None
    accuracy_loss: float

    @property
    def most_stolen(self) -> float:
        """`stolen` is null until the target is trained, and may be 0."""
        return 1 if self.stolen is None else self.stolen


class Reconstruction(BaseModel):
    """The strongest attacker's means, and their gains over the best guess from the label alone."""

    run: str
    psnr: float
    mse: float
    psnr_gain: float
    ssim_gain: float
    still_gaining: float
    leaked: int
    images: int


class Theft(BaseModel):
    """`stolen` is balanced accuracy under the best naming of the surrogate's classes."""

    attack: str
    run: str
    stolen: float | None = None
    why_not: str = ""


class Judgement(BaseModel):
    outcome: Outcome = "inconclusive"
    reason: str = ""


class CutFinding(BaseModel):
    """With no defence, on the model as it was trained at the settings' own cut."""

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
    """A cut with its defences. `why_not` says why it has no run without an attacker."""

    cut: int | str
    layers: int
    defences: list[str]
    target: Score | None = None
    reconstruction: Reconstruction | None = None
    floor: FloorResult | None = None
    thefts: list[Theft] = []
    why_not: str = ""
    outcome: Outcome = "inconclusive"
    leak: Judgement = Judgement()
    theft: Judgement = Judgement()
    accuracy: Judgement = Judgement()

    @property
    def worst_theft(self) -> Theft | None:
        return max((it for it in self.thefts if it.stolen is not None), key=lambda it: it.stolen or 0, default=None)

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
    runs: int = 0
    seconds: float = 0
    versions: dict[str, str] = {}
    hardware: Hardware | None = None

    def cut_of(self, candidate: Candidate) -> CutFinding:
        return next(it for it in self.cuts if it.cut == candidate.cut)

    def control_of(self, candidate: Candidate) -> Candidate | None:
        return next((it for it in self.candidates if it.cut == candidate.cut and not it.defences), None)
