"""An audit's answers in plain words, with no attack's name. It never calls a model safe."""

from collections.abc import Iterator
from typing import NamedTuple

from splitrange.settings.audit_settings import DATA, MODEL
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.records import OUT_OF_TIME, Audit, Candidate, Outcome
from splitrange_orchestrator.units import counted, decibels, duration, percent, points
from splitrange_orchestrator.verdicts.leak_outcome import LeakLimits
from splitrange_orchestrator.verdicts.leak_text import PIXELS_ONLY, STOPPED_EARLY, describe_line_up
from splitrange_orchestrator.verdicts.text import describe_untested_classes
from splitrange_orchestrator.verdicts.theft_outcome import CLIENT_HALF

_QUESTIONS = {DATA: "Can the server see the inputs?", MODEL: "Can a client steal the model?"}
_SAID = {
    DATA: {
        "fails": "the server can see the inputs",
        "meets": "the server rebuilt no inputs beyond the limits",
        "inconclusive": "it is not known whether the server can see the inputs",
    },
    MODEL: {
        "fails": "a client can steal the model",
        "meets": "no client stole the model beyond the limit",
        "inconclusive": "it is not known whether a client can steal the model",
    },
}
_WORDS = {"fails": "Yes", "meets": "No, not by our attacks", "inconclusive": "Inconclusive"}
_CHANGES = {"server.answer": "answer with the {}", "attack.queries": "allow each client at most {:,} answers"}


class Answer(NamedTuple):
    """To one threat's question. `word` and `evidence` are of the user's own settings."""

    threat: str
    question: str
    outcome: Outcome
    word: str
    evidence: str
    advice: str
    cost: str


def describe_candidate(candidate: Candidate) -> str:
    cut = f"layer {candidate.cut}" if isinstance(candidate.cut, int) else candidate.cut
    changes = "".join(f", {_CHANGES[key].format(value)}" for key, value in candidate.changes.items())
    defences = f" with {' and '.join(candidate.defences) or 'no defence'}" * bool(candidate.defences or not changes)
    return f"cut after {cut}{defences}{changes}"


def describe_finding(candidate: Candidate, threat: str) -> str:
    """One line, as soon as a candidate's figures are in."""
    # A model that was not trained with its defence says nothing of that defence's cost.
    judgements = [candidate.against(threat), *[candidate.accuracy] * (not candidate.is_screened)]
    outcome = candidate.outcome_against([threat])
    reasons = "; ".join([it.reason for it in judgements if it.outcome == outcome][: 2 - (outcome == "inconclusive")])
    return f"{threat}, {describe_candidate(candidate)}, seed {candidate.seed}: {outcome}, as {reasons}."


def answers(audit: Audit) -> list[Answer]:
    own, found = audit.candidates[0], []
    for threat, finding in audit.threats.items():
        cure, outcome = audit.cure_of(threat), finding.as_given
        evidence = _evidence(own, threat) if outcome != "inconclusive" else _doubt(own, threat)
        cost = _cost(own, cure) if cure and cure is not own else ""
        found.append(
            Answer(threat, _QUESTIONS[threat], outcome, _WORDS[outcome], evidence, _advice(audit, threat), cost)
        )
    return found


def verdict(audit: Audit, settings: Settings) -> Iterator[str]:
    """The first sentence is the headline."""
    if audit.target is None:
        yield f"Inconclusive: {duration(60 * settings.audit.minutes)} did not suffice to train the model once."
        yield "The same command goes on where it stopped. `--dry-run` estimates the time that it needs."
        return
    said = ", and ".join(_SAID[threat][it.as_given] for threat, it in audit.threats.items())
    yield f"As you have it, {said}."
    for it in answers(audit):
        yield " ".join(filter(None, [f"{it.question} {it.word}.", it.evidence, it.advice, it.cost]))
    yield from conclusions(audit)


def conclusions(audit: Audit) -> Iterator[str]:
    """What follows the answers."""
    limits, best = audit.limits, audit.recommended
    if len(audit.threats) > 1:
        if audit.outcome == "meets" and best:
            yield f"One setting does both: {describe_candidate(best)}. It is in recommended.toml."
        else:
            yield (
                "No setting that was tried stops both."
                if audit.outcome == "fails"
                else "No setting was shown to stop both."
            )
            yield from _nearest(audit)
    elif audit.outcome != "meets":
        yield from _nearest(audit)
    is_loose = DATA in audit.threats and any(a > b for a, b in zip(limits.of_leaks, LeakLimits(), strict=True))
    if loose := ["leaks"] * is_loose + ["theft"] * (MODEL in audit.threats and not limits.is_halfway):
        yield f"These answers are by your own limits on {' and '.join(loose)}."
    if MODEL in audit.threats and not any(it.samples for it in audit.candidates[0].thefts):
        yield "The thief had no real images, and one that has some can steal more; raise attack.floor_samples."
    if DATA in audit.threats and "meets" in (audit.threats[DATA].outcome, audit.threats[DATA].as_given):
        yield PIXELS_ONLY
    yield from (
        f"Not asked: {question} (audit.threats)" for it, question in _QUESTIONS.items() if it not in audit.threats
    )
    yield from describe_untested_classes(audit.data)
    if has_run_out(audit):
        yield "The time ran out before the search had ended. The same command goes on where it stopped."


def has_run_out(audit: Audit) -> bool:
    tried = [it for candidate in audit.candidates for it in (candidate, *candidate.confirmations)]
    return any(OUT_OF_TIME in (it.why_not, *(theft.why_not for theft in it.thefts)) for it in tried)


def not_tested(audit: Audit, settings: Settings) -> Iterator[str]:
    if settings.is_inference:
        yield "The server knows its own answer for every input, and whatever that answer gives away."
        yield "A rate limit counts only if it holds for all of a thief's accounts together."
        yield "How the model was trained, and what its training gave away."
    else:
        yield "The split server sees every label, at any cut. Nothing here hides them, or measures what they give away."
        yield "Encryption covers the updates, not the activations: the split server reads those in the clear."
        yield "The decoder attacked the model after round 1 and after the last. A server that cheats can get more."
    yield PIXELS_ONLY
    yield (
        "A code of a few bits limits what one release tells. It does not cover repeated releases, the label, a batch's "
        "statistics, what the trained weights reveal, or recognising an image that the server already has."
    )
    yield "Membership inference, poisoning, colluding parties, and what the averaged updates give away."
    if audit.lacks_public_weights:
        yield "A thief who starts from public pretrained weights (attack.weights)."
    yield "A thief that augments its images more than your own settings do."
    yield "Other cuts, other strengths of each defence, and attacks that are longer or stronger than ours."


def _evidence(candidate: Candidate, threat: str) -> str:
    """From its worst seed."""
    worst = max((candidate, *candidate.confirmations), key=lambda it: _severity(it, threat))
    leak, theft = worst.reconstruction, worst.worst_theft
    if threat == DATA and leak:
        when = "After round 1 it" if leak.is_early else "It"
        gain = f"{decibels(abs(leak.psnr_gain))} {'worse' if leak.psnr_gain <= -0.05 else 'better'}"
        line_up = "" if leak.picked_out is None else f" {describe_line_up(leak.picked_out)}"
        return (
            f"{when} rebuilt {leak.count}. On average they were {gain} than a guess from the class.{line_up}"
            + f" {STOPPED_EARLY}" * leak.was_cut_short
        )
    if threat == MODEL and theft:
        thief = f"{counted(theft.samples, 'image')} of its own" if theft.samples else "no images"
        means = "with no queries" if not theft.sends_queries else "by its queries"
        if theft.by_queries:
            means = f"from {theft.by_queries[-1].queries:,} answers"
        elif theft.attack == CLIENT_HALF:
            means = "from its own half, which classifies by itself"
        limit = "" if theft.limit is None else f", and {percent(theft.limit)} counts as stolen"
        return (
            f"A client with {thief} got {'at least ' * theft.was_cut_short}{percent(theft.stolen)} accuracy {means}. "
            f"The model has {percent(theft.target)}{limit}."
        )
    return _sentence(worst.against(threat).reason)


def _severity(one_seed: Candidate, threat: str) -> tuple[float, ...]:
    leak, theft, judgement = one_seed.reconstruction, one_seed.worst_theft, one_seed.against(threat)
    # The first seed's judgement is the worst of all seeds', and then says which.
    has_failed = judgement.outcome == "fails" and not judgement.reason.startswith("on seed")
    if threat == DATA:
        return (has_failed, leak.leaked, leak.psnr_gain) if leak else ()
    return (has_failed, (theft.stolen or 0) - (theft.limit or 0)) if theft else ()


def _doubt(own: Candidate, threat: str) -> str:
    judgement = own.against(threat)
    return _sentence(
        judgement.reason if judgement.outcome != "meets" else "the model is not clearly better than a guess"
    )


def _advice(audit: Audit, threat: str) -> str:
    cure, finding, seeds = audit.cure_of(threat), audit.threats[threat], counted(audit.limits.seeds, "seed")
    if cure is None:
        if finding.as_given == "meets":
            return f"But your settings are no recommendation: {audit.candidates[0].accuracy.reason}."
        if not audit.candidates[1:]:
            return "No other setting was tried."
        return "Nothing that was tried stops it." if finding.outcome == "fails" else "Nothing was shown to stop it."
    if cure is audit.candidates[0]:
        return f"That held on {seeds}."
    others = (it for it in audit.threats if it != threat and cure.against(it).outcome == "fails")
    warning = "".join(f" With it, {_SAID[it]['fails']}." for it in others)
    if threat == DATA and MODEL not in audit.threats and cure.theft.outcome == "fails":
        warning = f" With it, {_SAID[MODEL]['fails']}."
    return f"To stop it, {describe_candidate(cure)} ({finding.recommended}). That held on {seeds}.{warning}"


def _cost(own: Candidate, cure: Candidate) -> str:
    loss = max(it.accuracy_loss or 0 for it in (cure, *cure.confirmations))
    accuracy = f"up to {points(loss)} of accuracy" if loss > 0 else "no accuracy"
    sentences = [
        f"It costs {accuracy}. A client then does {cure.work:.0%} of the model's work (now {own.work:.0%}), and sends "
        f"{counted(cure.sample_bytes or 0, 'byte')} for an input (now {own.sample_bytes:,})."
    ]
    if cure.added_weights > own.added_weights:
        sentences.append(f"It holds {cure.added_weights - own.added_weights:,} more weights.")
    if (cure.work or 0) > 1:
        sentences.append("It would be cheaper to run the whole model on the client.")
    if cure.worst_theft and cure.worst_theft.attack == CLIENT_HALF:
        sentences.append("The server gets little but the class, so its probabilities no longer say how sure it is.")
    return " ".join(sentences)


def _nearest(audit: Audit) -> Iterator[str]:
    if best := audit.recommended:
        parts = [it.reason for it in (*map(best.against, audit.threats), best.accuracy) if it.outcome != "meets"]
        yield f"The nearest that was measured is to {describe_candidate(best)}, where {'; and '.join(parts)}."


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:]}."
