"""Figures against limits. A limit is met only if an attack that is known to work stayed clearly within it."""

from collections.abc import Iterator

from splitrange.scoring.scores import beats_guessing
from splitrange_orchestrator.audit.records import OUTCOMES, Audit, Candidate, Judgement, Outcome, Reconstruction, Theft
from splitrange_orchestrator.audit.runner import OUT_OF_TIME
from splitrange_orchestrator.units import counted, decibels, percent, points
from splitrange_orchestrator.verdicts.theft_outcome import (
    COLLAPSED,
    UNKNOWN_WEIGHTS,
    halfway,
    is_clearly_under,
    share_of,
)

NOT_SEEN_TO_WORK = "the attack was not seen to work even with no defence; give it more rounds"

# An attack works if, undefended, it breaks the limit or takes this share of what there is to steal.
_NEARLY_ALL = 0.9
# The decoder works if, at the first cut, it halves the error of a guess.
_WORKING_GAIN = 3


def judge_cuts(audit: Audit) -> None:
    for cut in audit.cuts:
        cut.leak = _leak(audit, cut.reconstruction, cut.why_not)


def judge(audit: Audit) -> None:
    judge_cuts(audit)
    for candidate in audit.candidates:
        judge_one_seed(audit, candidate)
        for confirmation in candidate.confirmations:
            judge_one_seed(audit, confirmation)
        if candidate.outcome == "meets":
            _confirm(audit, candidate)
    audit.candidates.sort(key=lambda it: audit.cuts.index(audit.cut_of(it)))
    best = audit.recommended = min(audit.candidates, key=lambda it: _rank(audit, it), default=None)
    outcomes = {it.outcome for it in audit.candidates} or {"inconclusive"}
    audit.outcome = (
        "meets" if best and best.outcome == "meets" else "fails" if outcomes == {"fails"} else "inconclusive"
    )


def judge_one_seed(audit: Audit, candidate: Candidate) -> None:
    for theft in candidate.thefts:
        theft.limit = _limit(audit, candidate, theft)
    candidate.leak = _leak(audit, candidate.reconstruction, candidate.why_not)
    candidate.theft, candidate.accuracy = _theft(audit, candidate), _accuracy(audit, candidate)
    candidate.outcome = _outcome_of(candidate)


def simplicity(candidate: Candidate) -> tuple[int, int]:
    return len(candidate.defences), candidate.layers


def _outcome_of(candidate: Candidate) -> Outcome:
    return max((judgement.outcome for judgement in candidate.judgements.values()), key=OUTCOMES.index)


def _confirm(audit: Audit, candidate: Candidate) -> None:
    """Each limit is judged on its worst seed."""
    is_confirmed = len(candidate.confirmations) + 1 >= audit.limits.seeds
    for part in ("leak", "theft", "accuracy"):
        worst: Judgement = getattr(candidate, part)
        if not is_confirmed:
            worst = _unknown(f"{worst.reason}, but that was not confirmed on other seeds")
        for confirmation in candidate.confirmations:
            judgement: Judgement = getattr(confirmation, part)
            if OUTCOMES.index(judgement.outcome) > OUTCOMES.index(worst.outcome):
                worst = Judgement(outcome=judgement.outcome, reason=f"on seed {confirmation.seed}, {judgement.reason}")
        setattr(candidate, part, worst)
    candidate.outcome = _outcome_of(candidate)


def _rank(audit: Audit, candidate: Candidate) -> tuple[float, ...]:
    """Among those that meet the limits, the simplest. Among the rest, the nearest that was measured."""
    if candidate.outcome == "meets":
        return 0, *simplicity(candidate)
    leak, theft, limits = candidate.reconstruction, candidate.worst_theft, audit.limits
    is_untried, leak = not (leak and theft), leak or audit.cut_of(candidate).reconstruction
    # A decibel too many weighs as much as a tenth of the images, ten points of theft, five of accuracy, or a doubt.
    excess = 0.0
    if leak:
        beyond = leak.leaked / leak.images - leak.chance - limits.leaked
        excess += max(0, leak.psnr_gain - limits.psnr_gain, 15 * (leak.ssim_gain - limits.ssim_gain), 10 * beyond)
    if theft and theft.limit is not None:
        excess += 10 * max(0, (theft.stolen or 0) - theft.limit)
    if candidate.target and audit.target:
        excess += 20 * max(
            0, audit.target.balanced_accuracy - candidate.target.balanced_accuracy - limits.accuracy_loss
        )
    doubts = sum(it.outcome == "inconclusive" for it in candidate.judgements.values())
    return 1, is_untried, candidate.outcome == "fails", excess + doubts


def _unknown(reason: str) -> Judgement:
    return Judgement(outcome="inconclusive", reason=reason)


def _leak(audit: Audit, found: Reconstruction | None, why_not: str) -> Judgement:
    if found is None:
        return _unknown(f"the decoder has no result, as {why_not or OUT_OF_TIME}")
    limits, control = audit.limits, audit.cuts[0].reconstruction
    decoder = "after round 1, the decoder" if found.is_early else "the decoder"
    if breach := found.breach(limits.of_leaks):
        return Judgement(outcome="fails", reason=f"{decoder} {breach}")
    if control is None or control.psnr_gain < _WORKING_GAIN:
        return _unknown("the decoder was not seen to work even at the first cut; raise inversion.decoder_steps")
    figures = f"{decoder} beats a guess by {decibels(found.psnr_gain)} (limit {decibels(limits.psnr_gain)})"
    if found.leaked or found.psnr_gain < _WORKING_GAIN:
        figures += f" and rebuilds {found.count}"
    return _unknown(f"{figures}, but {found.doubt}") if found.doubt else Judgement(outcome="meets", reason=figures)


def _limit(audit: Audit, candidate: Candidate, theft: Theft) -> float | None:
    """`None` if the limit is halfway, and the thief has nothing to gain."""
    if not audit.limits.is_halfway:
        return audit.limits.stolen
    if theft.alone is None or theft.target is None or audit.data is None:
        return None
    target = min(theft.target, candidate.baseline.balanced_accuracy if candidate.baseline else 1)
    has_gap = share_of(target, theft.alone, target, audit.data.test_counts) is not None
    return halfway(theft.alone, target) if has_gap else None


def _theft(audit: Audit, candidate: Candidate) -> Judgement:
    if audit.limits.stolen == 1 and not audit.limits.is_halfway:
        return Judgement(outcome="meets", reason="theft has no limit")
    if audit.data is None or audit.target is None:
        return _unknown(f"the model was not trained, as {OUT_OF_TIME}")
    worst, largest = candidate.worst_theft, candidate.largest_theft
    figure = ", and ".join(
        f"{it.name} gets {percent(it.stolen)} balanced accuracy (limit {percent(it.limit)})"
        for it in filter(None, [worst] if largest is worst else [worst, largest])
    )
    if worst and _breaks_limit(worst):
        return Judgement(outcome="fails", reason=figure)
    doubt = next(_theft_doubts(audit, candidate), None)
    return _unknown(doubt) if doubt else Judgement(outcome="meets", reason=figure)


def _breaks_limit(theft: Theft) -> bool:
    return theft.stolen is not None and theft.limit is not None and round(theft.stolen - theft.limit, 9) >= 0


def _theft_doubts(audit: Audit, candidate: Candidate) -> Iterator[str]:
    """The control is last, so that a search can tell when it is worth a run."""
    assert audit.data is not None
    assert audit.target is not None
    counts = audit.data.test_counts
    if not beats_guessing(audit.target.balanced_accuracy, counts):
        yield "the target learned too little to be worth stealing, or has too few test images to show it"
    for it in candidate.thefts:
        if it.stolen is None:
            yield f"{it.name} has no result, as {it.why_not}"
        elif it.has_collapsed:
            yield f"{it.name} shows nothing, as {COLLAPSED}"
        elif it.limit is None:
            yield (
                f"with {counted(it.samples, 'image')} a thief gets {percent(it.alone)} on its own, and the target is "
                "not clearly better; give audit.max_stolen as a number"
            )
        elif not is_clearly_under(it.stolen, it.limit, counts):
            yield f"{it.name} gets {percent(it.stolen)}, too near its limit of {percent(it.limit)} to tell"
    if audit.lacks_public_weights:
        yield UNKNOWN_WEIGHTS
    if not _works_undefended(audit, candidate):
        yield NOT_SEEN_TO_WORK


def _works_undefended(audit: Audit, candidate: Candidate) -> bool:
    """The same attack by the same thief. One with images can do all that one without them can."""
    assert audit.data is not None
    theft, control, counts = candidate.decisive_theft, audit.control_of(candidate), audit.data.test_counts
    if theft is None or control is None:
        return False
    for it in control.thefts:
        if it.name == theft.name and it.stolen is not None and it.target is not None:
            share, limit = share_of(it.stolen, it.alone, it.target, counts), _limit(audit, control, it)
            is_enough = (limit is not None and it.stolen >= limit) or (share or 0) >= _NEARLY_ALL
            return is_enough and beats_guessing(it.stolen, counts)
    return False


def _accuracy(audit: Audit, candidate: Candidate) -> Judgement:
    if candidate.target is None or candidate.baseline is None:
        return _unknown(f"it was not trained without an attacker, as {candidate.why_not or OUT_OF_TIME}")
    loss, limit = candidate.baseline.balanced_accuracy - candidate.target.balanced_accuracy, audit.limits.accuracy_loss
    reason = f"it gives up {points(loss) + ' of' if loss > 0 else 'no'} balanced accuracy (limit {points(limit)})"
    if round(loss, 9) > limit:
        return Judgement(outcome="fails", reason=reason)
    if audit.data is None or not beats_guessing(candidate.target.balanced_accuracy, audit.data.test_counts):
        return _unknown(
            f"with {percent(candidate.target.balanced_accuracy)}, the model is not clearly better than a guess"
        )
    return Judgement(outcome="meets", reason=reason)
