"""Figures against limits. A limit is met only if an attack that is known to work stayed clearly within it."""

from collections.abc import Iterator, Sequence

from splitrange.scoring.scores import beats_guessing
from splitrange.settings.audit_settings import DATA, MODEL
from splitrange_orchestrator.audit.records import (
    NOT_TRIED,
    OUT_OF_TIME,
    OUTCOMES,
    Audit,
    Candidate,
    Judgement,
    Outcome,
    Reconstruction,
    Theft,
    ThreatFinding,
    worst_of,
)
from splitrange_orchestrator.units import counted, decibels, percent, points
from splitrange_orchestrator.verdicts.theft_outcome import (
    COLLAPSED,
    UNKNOWN_WEIGHTS,
    halfway,
    is_clearly_under,
    share_of,
)

NOT_SEEN_TO_WORK = "the attack was not seen to work even with no defence; give it more rounds or queries"

# An attack works if, undefended, it breaks the limit or takes this share of what there is to steal.
_NEARLY_ALL = 0.9
# The decoder works if, at some cut with no defence, it halves the error of a guess.
_WORKING_GAIN = 3


def judge(audit: Audit) -> None:
    """For the threats that `audit.threats` has keys for."""
    for cut in audit.cuts:
        cut.leak = _leak(audit, cut.reconstruction, cut.why_not)
    for candidate in audit.candidates:
        judge_all_seeds(audit, candidate)
    for threat in audit.threats:
        outcome, cure = _best(audit, [threat])
        finding = audit.threats[threat] = ThreatFinding(outcome=outcome, as_given=_as_given(audit, threat))
        if cure:
            finding.cure = next(place for place, it in enumerate(audit.candidates) if it is cure)
            finding.recommended = f"recommended-{threat}.toml"
    if audit.limits.is_halfway:
        audit.limits.stolen = max(audit.candidates[0].thefts, key=lambda it: (bool(it.limit), it.samples)).limit
    audit.outcome, cure = _best(audit, list(audit.threats))
    measured = (it for it in audit.candidates if _is_measured(audit, it))
    audit.recommended = cure or min(measured, key=lambda it: _distance(audit, it), default=None)


def judge_one_seed(audit: Audit, candidate: Candidate) -> None:
    for theft in candidate.thefts:
        theft.limit = limit_of(audit, candidate, theft)
    candidate.leak = _leak(audit, candidate.reconstruction, candidate.why_not)
    candidate.theft, candidate.accuracy = _theft(audit, candidate), _accuracy(audit, candidate)
    candidate.outcome = candidate.outcome_against(audit.threats)


def judge_all_seeds(audit: Audit, candidate: Candidate) -> None:
    """Each limit is judged on its worst seed."""
    for it in (candidate, *candidate.confirmations):
        judge_one_seed(audit, it)
    is_confirmed = len(candidate.confirmations) + 1 >= audit.limits.seeds
    for part in ("leak", "theft", "accuracy"):
        worst: Judgement = getattr(candidate, part)
        if worst.outcome == "meets" and not is_confirmed and part != "accuracy":
            worst = _unknown(f"{worst.reason}, but that was not confirmed on other seeds")
        for confirmation in candidate.confirmations:
            judgement: Judgement = getattr(confirmation, part)
            if OUTCOMES.index(judgement.outcome) > OUTCOMES.index(worst.outcome):
                worst = Judgement(outcome=judgement.outcome, reason=f"on seed {confirmation.seed}, {judgement.reason}")
        setattr(candidate, part, worst)
    candidate.outcome = candidate.outcome_against(audit.threats)


def has_working_decoder(audit: Audit) -> bool:
    return any(it.reconstruction and it.reconstruction.psnr_gain >= _WORKING_GAIN for it in audit.cuts)


def _as_given(audit: Audit, threat: str) -> Outcome:
    """A model that is no better than a guess may hide much, and shows nothing."""
    own = audit.candidates[0]
    is_useful = own.target and audit.data and beats_guessing(own.target.balanced_accuracy, audit.data.test_counts)
    return worst_of([own.against(threat).outcome, "meets" if is_useful else "inconclusive"])


def _best(audit: Audit, threats: Sequence[str]) -> tuple[Outcome, Candidate | None]:
    """With the cheapest candidate that meets the limits. No change is cheaper than any."""
    own, outcomes = audit.candidates[0], [(it.outcome_against(threats), it) for it in audit.candidates]
    if cures := [it for outcome, it in outcomes if outcome == "meets"]:
        return "meets", min(cures, key=lambda it: (it is not own, it.work or 0, len(it.defences), it.sample_bytes or 0))
    tried = {
        outcome
        for outcome, it in outcomes
        if it is own or outcome == "fails" or any(_was_tried(it, threat) for threat in threats)
    }
    return "fails" if tried == {"fails"} else "inconclusive", None


def _was_tried(candidate: Candidate, threat: str) -> bool:
    if threat == DATA:
        return bool(candidate.reconstruction) or candidate.why_not not in ("", NOT_TRIED)
    return any(it.why_not != NOT_TRIED for it in candidate.thefts)


def _is_measured(audit: Audit, candidate: Candidate) -> bool:
    """Against every threat, and with no attack left out that could have made it look worse."""
    is_attacked = candidate.theft.outcome == "fails" or all(it.stolen is not None for it in candidate.thefts)
    has_figures = {DATA: bool(candidate.reconstruction), MODEL: is_attacked}
    return bool(candidate.target) and not candidate.is_screened and all(map(has_figures.get, audit.threats))


def _distance(audit: Audit, candidate: Candidate) -> tuple[float, ...]:
    leak, theft, limits = candidate.reconstruction, candidate.worst_theft, audit.limits
    # A decibel too many weighs as much as a tenth of the images, ten points of theft, five of accuracy, or a doubt.
    excess = 0.0
    if leak and DATA in audit.threats:
        beyond = leak.leaked / leak.images - leak.chance - limits.leaked
        excess += max(0, leak.psnr_gain - limits.psnr_gain, 15 * (leak.ssim_gain - limits.ssim_gain), 10 * beyond)
    if theft and theft.limit is not None and MODEL in audit.threats:
        excess += 10 * max(0, (theft.stolen or 0) - theft.limit)
    excess += 20 * max(0, (candidate.accuracy_loss or 0) - limits.accuracy_loss)
    doubts = sum(it.outcome == "inconclusive" for it in (*map(candidate.against, audit.threats), candidate.accuracy))
    return candidate.outcome == "fails", excess + doubts


def _unknown(reason: str) -> Judgement:
    return Judgement(outcome="inconclusive", reason=reason)


def _leak(audit: Audit, found: Reconstruction | None, why_not: str) -> Judgement:
    if found is None:
        return _unknown(f"the decoder has no result, as {why_not or NOT_TRIED}")
    limits = audit.limits
    decoder = "after round 1, the decoder" if found.is_early else "the decoder"
    if breach := found.breach(limits.of_leaks):
        return Judgement(outcome="fails", reason=f"{decoder} {breach}")
    if not has_working_decoder(audit):
        return _unknown("the decoder was not seen to work even at the first cut; raise inversion.decoder_steps")
    figures = f"{decoder} gains {decibels(found.psnr_gain)} on a guess (limit {decibels(limits.psnr_gain)})"
    if found.leaked or found.psnr_gain < _WORKING_GAIN:
        figures += f" and rebuilds {found.count}"
    return _unknown(f"{figures}, but {found.doubt}") if found.doubt else Judgement(outcome="meets", reason=figures)


def limit_of(audit: Audit, candidate: Candidate, theft: Theft) -> float | None:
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
        elif it.was_cut_short:
            yield f"{it.name} was ended early, and might have got more"
        elif it.has_collapsed:
            yield f"{it.name} shows nothing, as {COLLAPSED}"
        elif it.limit is None:
            yield (
                f"with {counted(it.samples, 'image')} a thief gets {percent(it.alone)} on its own, and the target is "
                "not clearly better; give audit.max_stolen as a number"
            )
        elif not is_clearly_under(it.stolen, it.limit, counts):
            yield f"{it.name} gets {percent(it.stolen)}, too near its limit of {percent(it.limit)} to tell"
    if audit.has_hurried_thieves:  # a control with more answers trains for longer, and would not show that up
        yield "the thieves trained for fewer steps than usual, and could get more; leave attack.offline_steps out"
    if audit.lacks_public_weights:
        yield UNKNOWN_WEIGHTS
    if not (theft := candidate.decisive_theft) or not works_undefended(audit, candidate, theft):
        yield NOT_SEEN_TO_WORK


def works_undefended(audit: Audit, candidate: Candidate, theft: Theft) -> bool:
    """The same attack by the same thief, at the same cut. One with images can do all that one without them can."""
    assert audit.data is not None
    counts = audit.data.test_counts
    for control, it in ((plain, own) for plain in audit.controls_of(candidate) for own in plain.thefts):
        if it.name == theft.name and it.stolen is not None and it.target is not None:
            share, limit = share_of(it.stolen, it.alone, it.target, counts), limit_of(audit, control, it)
            is_enough = (limit is not None and it.stolen >= limit) or (share or 0) >= _NEARLY_ALL
            if is_enough and beats_guessing(it.stolen, counts):
                return True
    return False


def _accuracy(audit: Audit, candidate: Candidate) -> Judgement:
    loss, limit = candidate.accuracy_loss, audit.limits.accuracy_loss
    if candidate.target is None or loss is None:
        return _unknown(f"its accuracy was not measured, as {candidate.why_not or OUT_OF_TIME}")
    reason = f"it gives up {points(loss) + ' of' if loss > 0 else 'no'} balanced accuracy (limit {points(limit)})"
    if round(loss, 9) > limit:
        return Judgement(outcome="fails", reason=reason)
    if audit.data is None or not beats_guessing(candidate.target.balanced_accuracy, audit.data.test_counts):
        return _unknown(
            f"with {percent(candidate.target.balanced_accuracy)}, the model is not clearly better than a guess"
        )
    return Judgement(outcome="meets", reason=reason)
