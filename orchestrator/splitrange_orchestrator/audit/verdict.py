"""An audit's answer in plain words. It never calls a model safe."""

from collections.abc import Iterator

from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.records import Audit, Candidate
from splitrange_orchestrator.audit.runner import OUT_OF_TIME
from splitrange_orchestrator.units import counted, duration
from splitrange_orchestrator.verdicts.leak_outcome import LeakLimits
from splitrange_orchestrator.verdicts.leak_text import PIXELS_ONLY
from splitrange_orchestrator.verdicts.text import describe_untested_classes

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


def verdict(audit: Audit, settings: Settings, samples: int) -> Iterator[str]:
    """The first sentence is the headline. `samples` are the thief's real images."""
    best, attack, limits = audit.recommended, settings.attack, audit.limits
    if audit.target is None or best is None:
        yield f"Inconclusive: {duration(60 * settings.audit.minutes)} did not suffice to train the model once."
        yield "Raise audit.minutes, or lower rounds. An audit takes some 30 runs, and `run --dry-run` estimates one."
        return
    thief = f"a client with {counted(samples, 'real image')}" if samples else "a client that has no real images"
    thief += f" and {attack.queries:,} queries" if attack.queries else ""
    thief += f", which joins in round {attack.start_round}" if (attack.start_round or 1) > 1 else ""
    if audit.outcome == "meets":
        is_loose = any(own > usual for own, usual in zip(limits.of_leaks, LeakLimits(), strict=True))
        loose = ["leaks"] * is_loose + ["theft"] * (not limits.is_halfway)
        which = f"your own limits on {' and '.join(loose)}" if loose else "the limits"
        yield (
            f"Cut {describe_candidate(best)}: that met {which} on {counted(limits.seeds, 'seed')}, "
            f"against the split server and {thief}."
        )
    else:
        yield _NOTHING[audit.outcome]
        nearest = (
            "the nearest is to cut" if best.reconstruction and best.worst_theft else "not all was measured of a cut"
        )
        yield f"Against the split server and {thief}, {nearest} {describe_candidate(best)}."
    for name, judgement in best.judgements.items():
        yield f"The {name} is {_STANDINGS[judgement.outcome]}: {judgement.reason}."
    if best.leak.outcome == "meets":
        yield PIXELS_ONLY
    if (work := audit.cut_of(best).work) > _NEARLY_ALL_WORK:
        yield f"At that cut every client holds the layers that do {work:.0%} of the model's work."
    yield from describe_untested_classes(audit.data)
    if not samples:
        yield "A client with images can steal more; to count one, raise attack.floor_samples."
    tried = [it for candidate in audit.candidates for it in (candidate, *candidate.confirmations)]
    reasons = [it.why_not for it in audit.cuts] + [it.why_not for it in tried]
    reasons += [theft.why_not for it in tried for theft in it.thefts if theft.sends_queries]
    if unfinished := reasons.count(OUT_OF_TIME):
        yield f"The time ran out with up to {counted(unfinished, 'run')} to go; raise audit.minutes."


def not_tested(audit: Audit, settings: Settings) -> Iterator[str]:
    yield "The split server sees every label, at any cut. Nothing here hides them, or measures what they give away."
    yield "Encryption covers the updates, not the activations: the split server reads those in the clear."
    yield "The decoder attacked the model after round 1 and after the last. A server that cheats can get more."
    yield PIXELS_ONLY
    yield "Membership inference, poisoning, colluding parties, and what the averaged updates give away."
    attacked = {it.cut for it in audit.candidates if it.worst_theft}
    if spared := [str(it.cut) for it in audit.cuts if it.cut not in attacked]:
        yield f"Theft by queries at the cuts {', '.join(spared)}."
    if audit.lacks_public_weights:
        yield "A thief who starts from public pretrained weights (attack.weights)."
    yield (
        f"Attacks that are longer or stronger than ours: each had at most "
        f"{counted(settings.rounds, 'round')} of {counted(settings.train.steps_per_round or 0, 'step')}."
    )
