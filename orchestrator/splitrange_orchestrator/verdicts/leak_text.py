"""What a run showed of the images that updates and activations give away, in a few sentences."""

from collections.abc import Iterator

from splitrange.catalogue import CLIENT_DEFENCE
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import InversionSettings, Settings
from splitrange_orchestrator.results.records import LINE_UP, InversionResult, Result
from splitrange_orchestrator.units import counted, decibels, percent
from splitrange_orchestrator.verdicts.leak_outcome import (
    AVERAGE,
    EARLY,
    SERVED,
    UNDEFENDED,
    Exposure,
    has_leaked,
    judge_leak,
    mostly_works,
)

# Past this, the bound on an observer's odds is over 20,000 to 1.
_EMPTY_EPSILON = 10
STOPPED_EARLY = "The attack was ended once images had leaked. A longer one gets sharper pictures."
PIXELS_ONLY = "Likeness is measured in pixels. An image that scores low can still show who or what is in it."


def describe_leak(settings: Settings, inversion: InversionResult, accuracy: str = "") -> Iterator[str]:
    """`accuracy` is a trained model's, without which a defence that held could have been one that ruined it."""
    (outcome, reason), is_decoded = judge_leak(inversion), inversion.label_floor is not None
    leak, source = inversion.attackers[inversion.strongest], _source(inversion)
    exposure = Exposure.of(leak)
    guess = leak.psnr - exposure.psnr_gain if leak.psnr_gains else (inversion.label_floor or inversion.floor).psnr
    figures = f"{decibels(leak.psnr)}, against {decibels(guess)} for a "
    figures += "guess from the label alone" if is_decoded else "blind guess"
    party = "split server" if is_decoded else "aggregator"
    if outcome == "leaked":
        got = f"rebuilt {exposure.count}" if exposure.leaked else "got nearer to the images than a guess"
        yield f"From {source}, the {party} {got}: {figures}."
    elif outcome == "held":
        model = f", of a model with {accuracy}" if accuracy else ""
        seen = "the activations" if is_decoded else "the updates or their average"
        got = "no more than chance gives" if any(it.leaked for it in inversion.attackers.values()) else "no image"
        is_short = not is_decoded and settings.inversion.iterations < InversionSettings().iterations
        search = f"In a shortened search of {settings.inversion.iterations:,} steps, the" if is_short else "The"
        yield f"{search} {party} got {got} from {seen}{model}: {figures}."
        yield PIXELS_ONLY
    else:
        # Under `auto` the other server may have rebuilt them.
        about = f"what the {party} gets" if settings.activation_attack and settings.attacks_updates else "the images"
        yield f"Inconclusive about {about}: the attack got too little to count, but {reason}."
        yield f"It has {figures}."
    if exposure.leaked and outcome != "leaked":
        yield f"It came clearly nearer than that guess for {exposure.count}."
    if leak.picked_out is not None:
        yield describe_line_up(leak.picked_out)
    if outcome == "leaked" and inversion.undefended and not mostly_works(inversion.undefended):
        yield "The attack mostly fails even without a defence, so that is no sign of a small leak."
    yield from (_of_activations if is_decoded else _of_updates)(settings, inversion, is_leaked=outcome == "leaked")


def describe_line_up(picked_out: float) -> str:
    return (
        f"Among {LINE_UP} images of its class, a reconstruction picks out its original {picked_out:.0%} of the time; "
        f"chance is {1 / LINE_UP:.0%}."
    )


def _source(inversion: InversionResult) -> str:
    if inversion.strongest == AVERAGE:
        return f"the decrypted average of {counted(inversion.contributors or 0, 'update')}"
    if inversion.label_floor:
        return "the activations" + {EARLY: " after round 1", SERVED: " of the model in use"}.get(
            inversion.strongest, ""
        )
    return "single updates"


def _of_updates(settings: Settings, inversion: InversionResult, *, is_leaked: bool) -> Iterator[str]:
    single, average = (inversion.attackers.get(name) for name in ("adaptive", AVERAGE))
    assert single is not None
    parts = [f"One client's update gave {decibels(max(single.psnr, inversion.naive_psnr))}"]
    if settings.defends_updates and inversion.undefended:
        parts[0] += f" ({decibels(inversion.undefended.psnr)} with no defence)"
    if average:
        parts.append(f"the average of {inversion.contributors} gave {decibels(average.psnr)}")
    yield f"{', and '.join(parts)}. Each update was one step on {counted(inversion.batch_size, 'image')}."
    yield from _of_each_attack(inversion)
    if settings.encryption.fraction < 1 and has_leaked({it: inversion.attackers[it] for it in ("naive", "adaptive")}):
        yield "To hide single updates, set encryption.fraction=1."
    if average and Exposure.of(average).breach():
        yield (
            "No encryption hides the average. In our measurements it took hundreds of images in each (clients a round "
            "× inversion.batch_size) to stop this, or noise (defence.client=dp)."
        )
    if not is_leaked:
        yield "A longer or stronger attack can get more."
    if settings.mode == "split" and not settings.activation_attack:
        yield "The split server, which sees activations and labels, was not tested: set inversion.attack=decoder."


def _of_each_attack(inversion: InversionResult) -> Iterator[str]:
    best = {
        attack: max(tried)
        for attack, each in inversion.attacks.items()
        if (tried := [it.psnr for name, it in each.items() if name != UNDEFENDED and it.declined < len(it.each_psnr)])
    }
    if len(best) > 1:
        yield f"By attack: {', '.join(f'{attack} {decibels(psnr)}' for attack, psnr in best.items())}."
    for attack, each in inversion.attacks.items():
        sources = {"single updates": each["adaptive"], "the average": each.get(AVERAGE)}
        if counts := [
            f"{it.declined} of {len(it.each_psnr)} in {name}" for name, it in sources.items() if it and it.declined
        ]:
            yield f"{attack} did not apply to some images, and gave the blind guess: {', and '.join(counts)}."


def _of_activations(settings: Settings, inversion: InversionResult, *, is_leaked: bool) -> Iterator[str]:
    if early := inversion.attackers.get(EARLY):
        final = max(inversion.attackers["adaptive"].psnr, inversion.naive_psnr)
        yield f"The model gave {decibels(early.psnr)} after round 1, and {decibels(final)} after the last."
    elif not (settings.rounds or settings.is_inference):
        yield "No round was trained. In training the server sees every round, and early ones can leak more."
    if served := inversion.attackers.get(SERVED):
        gain = decibels(Exposure.of(served).psnr_gain)
        yield f"In use, with no label sent, it beat a guess from the server's own answer by {gain}."
    if inversion.stopped_early:
        yield STOPPED_EARLY
    if inversion.releases > 1:
        yield f"The server averaged {inversion.releases} releases of each image against the noise (inversion.releases)."
    if settings.is_inference:
        yield "The server is sent no label, but it knows its own answer, and the guess is from that."
    else:
        yield "Encryption does not cover the activations, and the split server also sees every label."
    if is_leaked:
        yield "To lessen it, try defence.client=bottleneck or a deeper cut: `splitrange audit` tests what that costs."


def leak_details(settings: Settings, inversion: InversionResult) -> Iterator[str]:
    naive, adaptive = inversion.attackers["naive"], inversion.attackers["adaptive"]
    if inversion.label_floor:
        proxy = "the test set" if settings.inversion.proxy == "test" else settings.inversion.proxy
        yield (
            f"The decoder alone has an MSE of {naive.mse:.4f}, and a blind guess {inversion.floor.mse:.4f}. "
            f"It learned from {counted(inversion.proxy_images or 0, 'image')} of {proxy}, and gained "
            f"{decibels(inversion.still_gaining or 0)} in the second half of its steps."
        )
        return
    yield (
        f"From one update the naive attacker has {decibels(naive.psnr)}, and the adaptive one, which knows any "
        f"defence, {decibels(adaptive.psnr)}."
    )
    if labels := max(leak.labels or 0 for leak in inversion.attackers.values()):
        yield f"The aggregator had {percent(labels)} of the labels right."


def describe_exposure(settings: Settings, result: Result) -> Iterator[str]:
    """What encryption leaves for the aggregator to see."""
    encryption, inversion = settings.encryption, result.inversion
    is_probed = inversion is not None and (inversion.label_floor is None or inversion.other_server is not None)
    if not encryption.fraction:
        yield "Updates were not encrypted: the aggregator saw every one."
    elif not encryption.is_partial:
        if not is_probed:
            model = ", and does not prevent theft" if settings.is_split else ""
            yield f"Encryption hid each client's update, but not their average{model}."
    else:
        rest = f"{100 * (1 - encryption.fraction):g}% of each update went in the clear"
        rest += ", with noise that gives no formal guarantee" if encryption.noise else ""
        if not is_probed:
            yield f"{rest}. That can leak whole images, and was not measured: set inversion.attack=auto."
        else:
            yield f"{rest}, under the {encryption.mask} mask."
        if encryption.mask == "own" and settings.rounds:
            yield "Training used the shared mask, as own masks cannot be added up. Its single updates were not probed."


def describe_privacy(settings: Settings, result: Result) -> Iterator[str]:
    names = [name for name in settings.defence.client if needs_of(CLIENT_DEFENCE, name).states_epsilon]
    if not (names or result.privacy):
        return
    if settings.is_split:
        yield f"There is no ε: {names[0]} covers the updates, but the split server sees the activations and labels."
    elif (privacy := result.privacy) is None:
        why = "the defence gave no valid one" if settings.rounds else "no round was trained"
        yield f"There is no ε to give, as {why}."
    else:
        if privacy.claimed_by:
            yield f"The ε that follows is {privacy.claimed_by}'s own claim, which nothing here has checked."
        yield (
            f"Training has ε = {privacy.epsilon:.3g} at δ = {privacy.delta:g}, for all of one client's data against "
            f"anyone who sees its {counted(privacy.uploads, 'update')}. That takes the data's mean and deviation as "
            "public, and leaves out the losses that clients report and any probe round."
        )
        if privacy.epsilon > _EMPTY_EPSILON:
            yield "An ε so large promises next to nothing."
