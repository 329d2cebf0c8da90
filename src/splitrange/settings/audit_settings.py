"""The keys of `splitrange audit`. A run checks them, and none changes its scores or its verdict."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from splitrange.catalogue import CLIENT_DEFENCES, REPLY_DEFENCES
from splitrange.settings.section import Limit, Section, Share, names_in, null_as, one_of

# By how much an image must be nearer than a guess to have leaked: half the squared error, or visible structure.
PSNR_MARGIN, SSIM_MARGIN = 3, 0.2
DATA, MODEL = THREATS = "data", "model"


def _listed(value: object) -> list[str]:
    return [name for name in names_in(value) if name]


def _without_none(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name != "none"))


def _in_order(threats: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(it for it in THREATS if it in threats)


_Threat = Annotated[str, one_of(THREATS)]
_Defence = Annotated[str, one_of(REPLY_DEFENCES, CLIENT_DEFENCES)]


class AuditSettings(Section):
    threats: Annotated[
        tuple[_Threat, ...], BeforeValidator(_listed), AfterValidator(_in_order), Field(min_length=1)
    ] = THREATS
    """The questions to answer: `data` (can the server see the inputs?) and `model` (can a client steal the model?)."""
    minutes: float = Field(60, gt=0, le=43_200)
    """The time budget. What is unfinished by then is inconclusive, and the same command goes on with it."""
    max_psnr_gain: float = Field(PSNR_MARGIN, ge=0, le=100)
    """Limit on reconstruction: the decibels by which the decoder's mean PSNR may beat a blind guess."""
    max_ssim_gain: float = Field(SSIM_MARGIN, ge=0, le=2)
    """The same for SSIM."""
    max_leaked: Share = 0
    """Limit on the share of the images that are rebuilt, beyond those that chance explains. 1 is no limit."""
    max_stolen: Annotated[Share | None, *null_as("halfway")] = None
    """Limit on a thief's balanced accuracy, or `halfway` from what it gets alone to the target's. 1 is no limit."""
    max_accuracy_loss: Share = 0.02
    """Limit on the balanced accuracy that a cut and its defence may give up."""
    seeds: int = Field(3, ge=2, le=20)
    """The seeds on which a cut and its defence must meet every limit: `seed`, and those after it."""
    cuts: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """The cuts to try beside your own, by count or name. An empty list is up to ten of those with a count."""
    defences: Annotated[tuple[_Defence, ...], BeforeValidator(_listed), AfterValidator(_without_none)] = (
        "quantise",
        "activation-noise",
        "bottleneck",
        "local-heads",
        "peer-check",
    )
    """The defences to try, each against the threat that it is for, beside those that the section `defence` has."""
    images: int = Field(32, ge=1, le=1024)
    """Training images that the decoder attacks at each cut."""
    jobs: Limit = None
    """Runs at a time. `all` is one a core, up to four and as far as memory allows."""
