"""From likenesses to the `inversion` of a result."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.data.dataset import Pixels
from splitrange.scoring.likeness import Likeness, likeness, resemblance
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import InversionSettings
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.results.records import LINE_UP, InversionResult, Leak
from splitrange_orchestrator.verdicts.leak_outcome import Exposure, judge_leak, worst_attacker

_MISMATCHED_PAIRS = 512


def mismatch_turns(images: int) -> int:
    """With how many other images each reconstruction is compared, to see what chance gives."""
    return math.ceil(_MISMATCHED_PAIRS / images)


class Comparison(NamedTuple):
    originals: Pixels
    reconstructions: Pixels
    guesses: Pixels


def leak_of(true: Comparison, mismatches: Iterable[Comparison], labels: float | None = None) -> Leak:
    """In the `mismatches`, other images stand in for the originals."""
    lucky, by_chance = [], []
    for it in mismatches:
        lucky.append(likeness(it.originals, it.reconstructions).beats(likeness(it.originals, it.guesses)))
        by_chance.append(resemblance(*it))
    leak = _against_guesses(likeness(true.originals, true.reconstructions), likeness(true.originals, true.guesses))
    leak.labels, leak.chance = labels, float(np.concatenate(lucky).mean())
    leak.recognised = int((resemblance(*true) > np.quantile(np.concatenate(by_chance), 0.99)).sum())
    return leak


def picked_out(true: Comparison, draw_strangers: Callable[[], Pixels]) -> float:
    """The share of the reconstructions that resemble their original most, in a line-up. A tie is decided by lot."""
    others = (true._replace(originals=draw_strangers()) for _ in range(LINE_UP - 1))
    scores = np.stack([resemblance(*it) for it in (true, *others)])
    is_best = scores == scores.max(0)
    return float((is_best[0] / is_best.sum(0)).mean())


def floor_of(originals: Pixels, guesses: Pixels) -> Leak:
    return _against_guesses(scores := likeness(originals, guesses), scores)


def _against_guesses(scores: Likeness, guesses: Likeness) -> Leak:
    return Leak(
        psnr=scores.psnr.mean(),
        ssim=scores.ssim.mean(),
        mse=scores.mse.mean(),
        each_psnr=scores.psnr.tolist(),
        leaked=scores.beats(guesses).sum(),
        labels=None,
        psnr_gains=(scores.psnr - guesses.psnr).tolist(),
        ssim_gains=(scores.ssim - guesses.ssim).tolist(),
    )


def inversion_result(
    options: InversionSettings, attackers: dict[str, Leak], *, floor: Leak, **more: Any
) -> InversionResult:
    strongest = worst_attacker(attackers)
    result = InversionResult(
        **attackers[strongest].model_dump(include={"psnr", "ssim", "mse", "picked_out"}),
        psnr_gain=Exposure.of(attackers[strongest]).psnr_gain,
        **options.model_dump(include={"attack", "images", "batch_size"}),
        naive_psnr=attackers["naive"].psnr,
        floor_psnr=floor.psnr,
        outcome="inconclusive",
        strongest=strongest,
        attackers=attackers,
        floor=floor,
        **more,
    )
    if is_plugin(options.attack) and not needs_of(INVERSION_ATTACK, options.attack).conclusive:
        result.untested = result.untested or "it is a plug-in, and a built-in attack may get more"
    result.by = result.by or options.attack
    result.outcome, result.reason = judge_leak(result)
    return result
