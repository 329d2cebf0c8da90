"""From likenesses to the `inversion` of a result."""

import math
from typing import Any

from splitrange.scoring.likeness import Likeness
from splitrange.settings.schema import InversionSettings
from splitrange_orchestrator.leak_outcome import judge_leak, worst_attacker
from splitrange_orchestrator.records import InversionResult, Leak

_MISMATCHED_PAIRS = 512


def mismatch_turns(images: int) -> int:
    """With how many other images each reconstruction is compared, to see what chance gives."""
    return math.ceil(_MISMATCHED_PAIRS / images)


def leak_of(scores: Likeness, guesses: Likeness, chance: float = 0, labels: float | None = None) -> Leak:
    return Leak(
        psnr=scores.psnr.mean(),
        ssim=scores.ssim.mean(),
        mse=scores.mse.mean(),
        each_psnr=scores.psnr.tolist(),
        leaked=scores.beats(guesses).sum(),
        labels=labels,
        psnr_gains=(scores.psnr - guesses.psnr).tolist(),
        ssim_gains=(scores.ssim - guesses.ssim).tolist(),
        chance=chance,
    )


def inversion_result(
    options: InversionSettings, attackers: dict[str, Leak], *, floor: Leak, **more: Any
) -> InversionResult:
    strongest = worst_attacker(attackers)
    result = InversionResult(
        **attackers[strongest].model_dump(include={"psnr", "ssim", "mse"}),
        **options.model_dump(include={"attack", "images", "batch_size"}),
        naive_psnr=attackers["naive"].psnr,
        floor_psnr=floor.psnr,
        outcome="inconclusive",
        strongest=strongest,
        attackers=attackers,
        floor=floor,
        **more,
    )
    result.outcome, result.reason = judge_leak(result)
    return result
