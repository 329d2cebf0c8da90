"""An audit's answer in plain words. It never calls a model safe."""

from collections.abc import Iterator

from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.findings import Audit, Candidate
from splitrange_orchestrator.audit.runner import OUT_OF_TIME
from splitrange_orchestrator.units import counted, duration, percent

_NOTHING = {
    "fails": "Nothing that was tried meets the limits.",
    "inconclusive": "Inconclusive: nothing was shown to meet the limits.",
}
_NEARLY_ALL_WORK = 0.8
_STANDINGS = {"meets": "within its limit", "fails": "over its limit", "inconclusive": "inconclusive"}


def describe_candidate(candidate: Candidate) -> str:
    return f"{describe_cut(candidate.cut)} with {' and '.join(candidate.defences) or 'no defence'}"


def describe_cut(cut: int | str) -> str:
    return f"after layer {cut}" if isinstance(cut, int) else f"after {cut}"


def verdict(audit: Audit, settings: Settings) -> Iterator[str]:
    """The first sentence is the headline."""
    best, samples = audit.recommended, settings.attack.samples
    thief = f"a client with {counted(samples, 'real image')}" if samples else "a client that has no real images"
    if audit.target is None or best is None:
        yield f"Inconclusive: {duration(60 * settings.audit.minutes)} did not suffice to train the model once."
        yield "Raise audit.minutes, or lower rounds. An audit takes some 30 runs, and `run --dry-run` estimates one."
        return
    if audit.outcome == "meets":
        yield f"Cut {describe_candidate(best)}: that met the limits, against the split server and {thief}."
    else:
        yield _NOTHING[audit.outcome]
        yield f"Against the split server and {thief}, the nearest is to cut {describe_candidate(best)}."
    for name, judgement in best.judgements.items():
        yield f"The {name} is {_STANDINGS[judgement.outcome]}: {judgement.reason}."
    if (work := audit.cut_of(best).work) > _NEARLY_ALL_WORK:
        yield f"At that cut every client holds the layers that do {work:.0%} of the model's work."
    if (leak := best.reconstruction) and leak.leaked and best.leak.outcome != "fails":
        yield f"The leak is a mean: {leak.leaked} of {leak.images} images still came out clearly better than a guess."
    if (floor := best.floor) and not samples:
        images, figure = counted(floor.samples, "real image"), percent(floor.balanced_accuracy)
        if floor.balanced_accuracy > audit.limits.most_stolen:
            yield f"It does not stop a client with data: with {images} and no queries, any client gets {figure}."
        else:
            yield f"With {images} and no queries we got {figure}, but a client with data can do better."
        yield "To count such a thief, set attack.samples."
    reasons = [it.why_not for it in audit.cuts] + [it.why_not for it in audit.candidates]
    reasons += [theft.why_not for it in audit.candidates for theft in it.thefts]
    if unfinished := reasons.count(OUT_OF_TIME):
        yield f"The time ran out with {counted(unfinished, 'run')} to go; raise audit.minutes."


def not_tested(audit: Audit, settings: Settings) -> Iterator[str]:
    yield "The split server sees every label, at any cut. Nothing here hides them, or measures what they give away."
    yield "Encryption covers the updates, not the activations: the split server reads those in the clear."
    yield "The decoder attacked the trained model. Earlier rounds can leak more, as can a server that cheats."
    yield "Likeness is measured in pixels. An image that scores low can still show who or what is in it."
    yield "Membership inference, poisoning, colluding parties, and what the averaged updates give away."
    attacked = {it.cut for it in audit.candidates if it.worst_theft}
    if spared := [str(it.cut) for it in audit.cuts if it.cut not in attacked]:
        yield f"Theft by queries at the cuts {', '.join(spared)}."
    if not settings.attack.weights:
        yield "A thief who starts from public pretrained weights (attack.weights)."
    yield (
        f"Other seeds, and attacks that are longer or stronger than ours: each had at most "
        f"{counted(settings.rounds, 'round')} of {counted(settings.train.steps_per_round or 0, 'step')}."
    )
