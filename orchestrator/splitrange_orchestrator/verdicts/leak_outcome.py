"""The rule for leaks, in runs and audits. An attack that fails shows something only if it works undefended."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple, Self

from pydantic import BaseModel

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.settings.audit_settings import PSNR_MARGIN, SSIM_MARGIN
from splitrange.settings.plugins import needs_of
from splitrange_orchestrator.results.records import InversionResult, Leak, Outcome
from splitrange_orchestrator.units import counted, decibels

AVERAGE, EARLY, SERVED, UNDEFENDED = "average", "early", "served", "undefended"

# No luck explains an image that is this many margins nearer than its guess.
_COPY_MARGINS = 3
_MOST_LUCK, _MOST_RECOGNISED = 0.05, 0.25
_OUTCOMES: tuple[Outcome, ...] = ("held", "inconclusive", "leaked")


class LeakLimits(NamedTuple):
    """Of the mean gains over a guess, and of the share of the images that leak beyond chance."""

    psnr_gain: float = PSNR_MARGIN
    ssim_gain: float = SSIM_MARGIN
    share: float = 0


_DEFAULT = LeakLimits()


class Exposure(BaseModel):
    """One attacker's images against a guess. `chance` is the share of mismatched pairs that would count as leaked."""

    psnr_gain: float
    ssim_gain: float
    leaked: int
    images: int
    chance: float = 0
    copies: int = 0

    @classmethod
    def of(cls, leak: Leak, limits: LeakLimits = _DEFAULT) -> Self:
        """Limits above the usual margins are the margins of each image too."""
        if not leak.psnr_gains:  # 0.6.0 kept only the count
            return cls(psnr_gain=0, ssim_gain=0, leaked=leak.leaked, images=len(leak.each_psnr))
        margins = psnr, ssim = max(PSNR_MARGIN, limits.psnr_gain), max(SSIM_MARGIN, limits.ssim_gain)
        return cls(
            psnr_gain=fmean(leak.psnr_gains),
            ssim_gain=fmean(leak.ssim_gains),
            leaked=sum(a >= psnr or b >= ssim for a, b in zip(leak.psnr_gains, leak.ssim_gains, strict=True)),
            images=len(leak.psnr_gains),
            chance=leak.chance if margins == (PSNR_MARGIN, SSIM_MARGIN) else 0,
            copies=sum(gain >= _COPY_MARGINS * psnr for gain in leak.psnr_gains),
        )

    @property
    def count(self) -> str:
        luck = f" (chance gives {self.chance * self.images:.1f})" if self.chance and self.leaked else ""
        return f"{self.leaked} of {counted(self.images, 'image')}{luck}"

    def breach(self, limits: LeakLimits = _DEFAULT) -> str | None:
        """The first limit that it breaks."""
        spread = min(2 * math.sqrt(self.chance * (1 - self.chance) / self.images), _MOST_LUCK)
        if self.psnr_gain > limits.psnr_gain:
            return f"beats a guess by {decibels(self.psnr_gain)} (limit {decibels(limits.psnr_gain)})"
        if self.ssim_gain > limits.ssim_gain:
            return f"beats a guess by {self.ssim_gain:.2f} in SSIM (limit {limits.ssim_gain:.2f})"
        if max(self.leaked / self.images - self.chance - spread, self.copies / self.images) > limits.share:
            return f"rebuilds {self.count}, with a limit of {limits.share:.0%} beyond chance"
        return None


def worst_attacker(attackers: dict[str, Leak], limits: LeakLimits = _DEFAULT) -> str:
    def severity(name: str) -> tuple[bool, bool, float]:
        leak = attackers[name]
        has_breach = bool((exposure := Exposure.of(leak, limits)).breach(limits))
        return has_breach, has_breach or leak.recognised >= _MOST_RECOGNISED * exposure.images, exposure.psnr_gain

    return max(attackers, key=severity)


def has_leaked(attackers: dict[str, Leak], limits: LeakLimits = _DEFAULT) -> bool:
    return any(Exposure.of(leak, limits).breach(limits) for leak in attackers.values())


def mostly_works(leak: Leak) -> bool:
    return 2 * leak.leaked >= len(leak.each_psnr)


def judge_leak(inversion: InversionResult) -> tuple[Outcome, str]:
    """With the reason, if it is inconclusive."""
    if has_leaked(inversion.attackers):
        return "leaked", ""
    reason = _recognition(inversion, _DEFAULT) or _control_doubt(inversion) or next(attack_doubts(inversion), "")
    return "inconclusive" if reason else "held", reason


def worst_result(results: Sequence[InversionResult]) -> InversionResult:
    """Of the two servers'. A run has held only if both have."""
    return max(results, key=lambda it: (_OUTCOMES.index(it.outcome), it.psnr_gain or 0))


def _recognition(inversion: InversionResult, limits: LeakLimits) -> str | None:
    """A faint picture, or one of a noisy image, gains few decibels and can still be read. Wider margins accept that."""
    leaks = [*inversion.attackers.values(), *filter(None, [inversion.with_more_images])]
    leaks += [leak for each in inversion.attacks.values() for name, leak in each.items() if name != UNDEFENDED]
    recognised, images = max(((it.recognised, len(it.each_psnr)) for it in leaks), key=lambda it: it[0] / it[1])
    is_wider = limits.psnr_gain > PSNR_MARGIN or limits.ssim_gain > SSIM_MARGIN
    if is_wider or recognised <= limits.share * images or recognised < _MOST_RECOGNISED * images:
        return None
    return f"{recognised} of its {images} pictures pick their own original out of a hundred, and may well be legible"


def _control_doubt(inversion: InversionResult) -> str | None:
    if inversion.undefended is None:
        return "inversion.control is off"
    if not mostly_works(inversion.undefended):
        return "it fails at the first cut too" if inversion.label_floor else "it fails without a defence too"
    return None


def _unbacked_brittle_attack(inversion: InversionResult) -> str | None:
    """Its control cannot vouch for another attack, which may fail with or without the defence."""
    brittle = [name for name in inversion.attacks if needs_of(INVERSION_ATTACK, name).brittle]
    controls = (each.get(UNDEFENDED) for name, each in inversion.attacks.items() if name not in brittle)
    return brittle[0] if brittle and not any(it and mostly_works(it) for it in controls) else None


def attack_doubts(inversion: InversionResult, limits: LeakLimits = _DEFAULT) -> Iterator[str]:
    """Why an attack that is known to work might have got more."""
    if recognition := _recognition(inversion, limits):
        yield recognition
    if inversion.of is None:
        yield "the version that ran it attacked neither the average nor an early round; run it again"
    if inversion.untested:
        yield inversion.untested
    if brittle := _unbacked_brittle_attack(inversion):
        yield f"a little noise or masking stops {brittle}, and no other attack was seen to work without a defence"
    if inversion.label_floor is None:
        return
    gain = max(Exposure.of(leak).psnr_gain for leak in inversion.attackers.values())
    reach = gain + (inversion.still_gaining or 0)
    if reach > limits.psnr_gain:
        yield "it was still improving; raise inversion.decoder_steps"
    if not (inversion.with_more_images and inversion.more_images and inversion.proxy_images):
        yield "there were no more images, to see whether it was short of them"
        return
    more = Exposure.of(inversion.with_more_images, limits)
    gained = max(0, more.psnr_gain - gain)
    # Twice as many again may gain as much as each doubling did.
    reach += gained + gained / math.log2(inversion.more_images / inversion.proxy_images)
    if more.breach(limits) or reach > limits.psnr_gain:
        yield (
            f"it was short of images or steps: at full length and with {inversion.more_images:,} images in place of "
            f"{inversion.proxy_images:,}, it beats a guess by {decibels(more.psnr_gain)} and rebuilds {more.count}"
        )
