"""The verdict on what updates give away. An attack that fails shows something only if it works undefended."""

from collections.abc import Iterator, Sequence

from splitrange.settings.schema import Settings
from splitrange_orchestrator.records import InversionResult, Leak, Outcome, Result
from splitrange_orchestrator.units import counted, decibels, percent

# Past this, the bound on an observer's odds is over 20,000 to 1.
_EMPTY_EPSILON = 10


def judge(attackers: Sequence[Leak], undefended: Leak | None) -> Outcome:
    """One leaked image is a leak. For a defence to have held, at least half must leak without it."""
    if any(leak.leaked for leak in attackers):
        return "leaked"
    return "held" if undefended and _mostly_works(undefended) else "inconclusive"


def _mostly_works(leak: Leak) -> bool:
    return 2 * leak.leaked >= len(leak.each_psnr)


def describe_leak(settings: Settings, result: Result) -> Iterator[str]:
    if (inversion := result.inversion) is None:
        return
    if inversion.label_floor:
        yield from _describe_decoding(settings, inversion, inversion.label_floor)
        return
    images, undefended = counted(inversion.images, "image"), inversion.undefended
    figures = f"{decibels(inversion.psnr)}, against {decibels(inversion.floor_psnr)} for a blind guess"
    if inversion.outcome == "leaked":
        leaked = max(leak.leaked for leak in inversion.attackers.values())
        yield f"The updates leaked {leaked} of {images}: {figures}."
        if undefended and not _mostly_works(undefended):
            yield "The attack mostly fails even without a defence, so that is no sign of a small leak."
    elif inversion.outcome == "held":
        yield f"These attacks got no image from the defended updates: {figures}."
    else:
        why = "it fails without a defence too" if undefended else "inversion.control is off"
        yield f"Inconclusive: the attack got no image, but {why}. It has {figures}."
    naive, adaptive = (decibels(inversion.attackers[name].psnr) for name in ("naive", "adaptive"))
    if not settings.defends_updates:
        yield f"Nothing defended them. The naive attacker has {naive}, and the adaptive one {adaptive}."
    else:
        control = f"; with no defence it has {decibels(undefended.psnr)}" if undefended else ""
        yield f"The naive attacker has {naive}. The adaptive one, which knows the defence, has {adaptive}{control}."
    if labels := max(leak.labels or 0 for leak in inversion.attackers.values()):
        yield f"They had {percent(labels)} of the labels right."
    yield (
        f"Each update was one step on {counted(inversion.batch_size, 'image')}. "
        "A longer or stronger attack can get more."
    )
    if settings.mode == "split":
        yield "The attacker was the aggregator. The split server, which sees activations and labels, was not tested."


def _describe_decoding(settings: Settings, inversion: InversionResult, floor: Leak) -> Iterator[str]:
    figures = f"{decibels(inversion.psnr)}, against {decibels(floor.psnr)} for a guess from the label alone"
    if inversion.outcome == "leaked":
        leaked = max(leak.leaked for leak in inversion.attackers.values())
        yield f"The activations leaked {leaked} of {counted(inversion.images, 'image')} to the split server: {figures}."
    elif inversion.outcome == "held":
        yield f"This decoder got no image from the activations: {figures}."
    else:
        why = "inversion.control is off"
        if control := inversion.undefended:
            why = "it was still improving" if _mostly_works(control) else "it fails at the first cut too"
        yield f"Inconclusive: the decoder got no image, but {why}. It has {figures}."
    proxy = "the test set" if settings.inversion.proxy == "test" else settings.inversion.proxy
    yield (
        f"The decoder alone has an MSE of {inversion.attackers['naive'].mse:.4f}, and a blind guess "
        f"{inversion.floor.mse:.4f}. It learned from {counted(inversion.proxy_images or 0, 'image')} of {proxy}, "
        f"and gained {decibels(inversion.still_gaining or 0)} in the second half of its steps; it may gain more."
    )
    yield "The split server also sees every label."


def describe_exposure(settings: Settings, result: Result) -> Iterator[str]:
    """What encryption leaves for the aggregator to see."""
    encryption, inversion = settings.encryption, result.inversion
    if not encryption.is_partial:
        limit = ", and does not protect the server half or the activations" if settings.mode == "split" else ""
        yield f"It hides each one from the aggregator, but not their average{limit}."
        return
    rest = "The rest went in the clear" + (", with noise that gives no formal guarantee" if encryption.noise else "")
    if inversion is None or inversion.label_floor:
        yield f"{rest}. Nothing was measured of what that leaks, and it can be whole images: set inversion.attack = ig."
    elif inversion.outcome == "inconclusive":
        yield f"{rest}. This attack could not measure what that leaks."
    else:
        yield f"{rest}, and under the {encryption.mask} mask was measured to leak {decibels(inversion.psnr)}."
    if encryption.mask == "own" and settings.rounds:
        yield "Own masks cannot be added up, so training used the shared mask, which was not probed and can leak more."


def describe_privacy(settings: Settings, result: Result) -> Iterator[str]:
    if "dp" not in settings.defence.client:
        return
    if settings.mode == "split":
        yield "There is no ε: dp covers the updates, but the split server sees the activations and labels."
    elif (privacy := result.privacy) is None:
        yield "There is no ε to give, as no round was trained."
    else:
        yield (
            f"Training has ε = {privacy.epsilon:.3g} at δ = {privacy.delta:g}, for all of one client's data against "
            f"anyone who sees its {counted(privacy.uploads, 'update')}. That takes the data's mean and deviation as "
            "public, and leaves out the losses that clients report and any probe round."
        )
        if privacy.epsilon > _EMPTY_EPSILON:
            yield "An ε so large promises next to nothing."
