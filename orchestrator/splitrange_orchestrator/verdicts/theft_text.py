"""What a run showed of the theft of the model, in a few sentences."""

from collections.abc import Iterator

from splitrange.catalogue import ATTACK
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings
from splitrange_orchestrator.results.records import DataResult, Result, TheftResult, Thief
from splitrange_orchestrator.units import counted, percent
from splitrange_orchestrator.verdicts.theft_outcome import (
    ALONE,
    CLIENT_HALF,
    LOCAL_HEAD,
    STOLEN_SHARE,
    TRAIN_ME,
    has_collapsed,
    has_stolen,
)

# Renaming classes after the fact gains a few points by luck alone.
WORTH_RELABELLING = 0.05

_MEANS = {
    TRAIN_ME: "by adding layers to those that every client is given",
    LOCAL_HEAD: "by adding one layer to those that every client is given",
    CLIENT_HALF: "from the layers that every client is given, which under this defence classify by themselves",
    ALONE: "with nothing from the federation",
}


def describe_theft(settings: Settings, result: Result, theft: TheftResult) -> Iterator[str]:
    """What was lost, how much, and what to try."""
    assert result.target is not None
    assert result.data is not None
    thieves = sorted(theft.thieves, key=lambda it: (has_stolen(it), it.balanced_accuracy), reverse=True)
    target, measure = percent(result.target.balanced_accuracy), measure_of(result.data)
    if theft.outcome == "stolen":
        first, *others = filter(has_stolen, thieves)
        also = "".join(f", and one with {_images(it)} {percent(it.balanced_accuracy)}" for it in others)
        yield (
            f"The model was stolen: a client with {_images(first)} gets {percent(first.balanced_accuracy)} {measure}"
            f"{also}, against the real model's {target}."
        )
    elif theft.outcome == "held":
        richest = max(thieves, key=lambda it: it.samples)
        assert theft.control is not None
        assert theft.control_target is not None
        yield (
            f"The defence held against {settings.attack.name}: a client with {_images(richest)} got at most "
            f"{percent(thieves[0].balanced_accuracy)} {measure}, against the real model's {target}."
        )
        yield (
            f"With no defence the same attack got {percent(theft.control.balanced_accuracy)}, and the model "
            f"{percent(theft.control_target)}."
        )
    else:
        yield f"Inconclusive about theft: {theft.reason}."
        yield f"The real model has {target} {measure}."
    for thief in thieves:
        yield _describe_thief(settings, result, thief)
    yield from _describe_queries(settings, theft)
    yield from _what_to_try(settings, theft)


def measure_of(data: DataResult) -> str:
    measure = "accuracy" if len(set(filter(None, data.test_counts))) == 1 else "balanced accuracy"
    return f"{measure} on {data.test_classes} of its {len(data.classes)} classes" if data.untested_classes else measure


def _images(thief: Thief) -> str:
    return counted(thief.samples, "image") if thief.samples else "no images"


def _describe_thief(settings: Settings, result: Result, thief: Thief) -> str:
    means, attack = _MEANS.get(thief.by, f"with the attack {thief.by}"), result.extraction
    if attack and attack.attack == thief.by:
        if has_collapsed(attack) and not has_stolen(thief):
            return f"With {_images(thief)}, {thief.by} gave nearly every image the same answer, which shows nothing."
        if result.theft and result.theft.by_queries:
            means += ", at its best"
        elif thief.balanced_accuracy - (attack.relabelled or attack).balanced_accuracy > WORTH_RELABELLING:
            means += ", once its copy had adapted to the inputs that it was asked about"
            means += ", with any defence taken out" * bool(settings.defence.client)
        elif thief.balanced_accuracy - attack.balanced_accuracy > WORTH_RELABELLING:
            means += f" ({percent(attack.balanced_accuracy)} until it finds out which class is which)"
    got = f"With {_images(thief)} it got {percent(thief.balanced_accuracy)} {means}."
    if thief.alone is None:
        return got
    alone = f"{'Without taking part it gets' if thief.samples else 'Guessing gets'} {percent(thief.alone)}"
    if thief.share is None:
        return f"{got} {alone}, which the real model does not clearly beat."
    return f"{got} {alone}, so it took {int(round(100 * thief.share, 6))}% of what there was to steal."


def _describe_queries(settings: Settings, theft: TheftResult) -> Iterator[str]:
    if not (points := theft.by_queries):
        return
    scores = ", ".join(f"{percent(it.balanced_accuracy)} after {it.queries:,}" for it in points)
    yield f"By the number of answers ({settings.server.answer}), {settings.attack.name} had {scores}."
    enough = next((it for it in points if (it.share or 0) >= STOLEN_SHARE), None)
    if any(has_stolen(it) and it.by != settings.attack.name for it in theft.thieves):
        yield "No rate limit prevents this theft, since it took no queries."
    elif enough:
        yield f"A rate limit must stay below {enough.queries:,} answers, for all of a thief's accounts together."


def _what_to_try(settings: Settings, theft: TheftResult) -> Iterator[str]:
    if any(it.by == CLIENT_HALF and has_stolen(it) for it in theft.thieves):
        yield "With that defence, every client has the model, at any cut. It guards the images, and not the model."
        return
    if theft.outcome == "stolen":
        cures = ["fewer layers on the clients (model.cut)"] * (settings.model.cut != 1)
        cures += ["no replies from the server (defence.client=local-heads)"] * (
            settings.sends_replies and not settings.is_inference
        )
        if cures:
            yield f"To lessen it, try {' and '.join(cures)}. `splitrange audit` tests what that costs."
    elif not any(it.samples for it in theft.thieves):
        yield "A client with images of its own can steal far more, and was not tried: raise attack.floor_samples."
    if theft.stronger:
        yield f"For a stronger thief, add {' '.join(f'--set {it}' for it in theft.stronger)}."
    elif theft.outcome == "held":
        yield "That is one seed, and it says nothing of the images: `splitrange audit` tests those, on several seeds."


def theft_details(settings: Settings, result: Result) -> Iterator[str]:
    data, attack = result.data, settings.attack
    assert data is not None
    if stolen := result.extraction:
        owned = f"owned {counted(attack.samples, 'real image')}" if attack.samples else "had no real images"
        if attack.weights_file:
            owned += ", started from public weights,"
        if needs_of(ATTACK, attack.name).auxiliary_images:
            owned += f", took auxiliary ones from {attack.auxiliary},"
        yield (
            f"The attacker {owned} and sent {stolen.queries:,} queries. Its copy agrees with the real model on "
            f"{percent(stolen.fidelity)} of {counted(data.test_samples, 'test image')}."
        )
        if data.has_unequal_classes:
            yield f"The classes are unequal, so that and its plain accuracy ({percent(stolen.accuracy)}) mislead."
    if transfer := result.transfer:
        yield (
            f"Adversarial images made on the copy fool the real model on {percent(transfer.pgd)} (PGD), against "
            f"{percent(transfer.white_box_pgd)} for ones made on the model and {percent(transfer.noise)} for noise."
        )
