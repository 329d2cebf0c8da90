"""Figures against limits. A limit is met only if an attack that is known to work stayed clearly within it."""

from splitrange.scoring.scores import beats_guessing, standard_error
from splitrange_orchestrator.audit.findings import OUTCOMES, Audit, Candidate, Judgement, Reconstruction, Theft
from splitrange_orchestrator.audit.runner import OUT_OF_TIME
from splitrange_orchestrator.units import decibels, percent, points

# An attack works if, undefended, it breaks the limit or comes this share of the way from guessing to the target.
_NEARLY_ALL = 0.9
# The decoder works if, at the first cut, it halves the error of a guess.
_WORKING_GAIN = 3
_CONTROL_OF = {"mimic": "emgan-plus"}


def set_stolen_limit(audit: Audit) -> None:
    if audit.limits.stolen is None and audit.target and audit.data:
        audit.limits.stolen = (1 / audit.data.test_classes + audit.target.balanced_accuracy) / 2


def judge_cuts(audit: Audit) -> None:
    for cut in audit.cuts:
        cut.leak = _leak(audit, cut.reconstruction, cut.why_not)


def judge(audit: Audit) -> None:
    judge_cuts(audit)
    for it in audit.candidates:
        it.leak = _leak(audit, it.reconstruction, it.why_not)
        it.theft, it.accuracy = _theft(audit, it), _accuracy(audit, it)
        it.outcome = max((judgement.outcome for judgement in it.judgements.values()), key=OUTCOMES.index)
    audit.candidates.sort(key=lambda it: audit.cuts.index(audit.cut_of(it)))
    best = audit.recommended = min(audit.candidates, key=lambda it: _rank(audit, it), default=None)
    outcomes = {it.outcome for it in audit.candidates} or {"inconclusive"}
    audit.outcome = (
        "meets" if best and best.outcome == "meets" else "fails" if outcomes == {"fails"} else "inconclusive"
    )


def _rank(audit: Audit, candidate: Candidate) -> tuple[float, ...]:
    """Among those that meet the limits, the simplest. Among the rest, the nearest that was measured."""
    if candidate.outcome == "meets":
        return 0, len(candidate.defences), candidate.layers
    leak, theft, limits = candidate.reconstruction, candidate.worst_theft, audit.limits
    is_untried, leak = not (leak or theft), leak or audit.cut_of(candidate).reconstruction
    # A decibel too many weighs as much as ten points of theft, five of accuracy, or a limit that is in doubt.
    excess = max(0, leak.psnr_gain - limits.psnr_gain, 15 * (leak.ssim_gain - limits.ssim_gain)) if leak else 0
    excess += 10 * max(0, (theft.stolen or 0) - limits.most_stolen) if theft else 0
    if candidate.target and audit.target:
        excess += 20 * max(
            0, audit.target.balanced_accuracy - candidate.target.balanced_accuracy - limits.accuracy_loss
        )
    return 1, is_untried, excess + sum(it.outcome == "inconclusive" for it in candidate.judgements.values())


def _unknown(reason: str) -> Judgement:
    return Judgement(outcome="inconclusive", reason=reason)


def _leak(audit: Audit, found: Reconstruction | None, why_not: str) -> Judgement:
    if found is None:
        return _unknown(f"the decoder has no result, as {why_not or OUT_OF_TIME}")
    limits, control = audit.limits, audit.cuts[0].reconstruction
    gain = f"the decoder beats a guess by {decibels(found.psnr_gain)} (limit {decibels(limits.psnr_gain)})"
    if found.psnr_gain > limits.psnr_gain:
        return Judgement(outcome="fails", reason=gain)
    if found.ssim_gain > limits.ssim_gain:
        reason = f"the decoder beats a guess by {found.ssim_gain:.2f} in SSIM (limit {limits.ssim_gain:.2f})"
        return Judgement(outcome="fails", reason=reason)
    if control is None or control.psnr_gain < _WORKING_GAIN:
        return _unknown("the decoder was not seen to work even at the first cut; raise inversion.decoder_steps")
    if found.psnr_gain + found.still_gaining > limits.psnr_gain:
        return _unknown(f"{gain}, but it was still gaining; raise inversion.decoder_steps")
    return Judgement(outcome="meets", reason=gain)


def _theft(audit: Audit, candidate: Candidate) -> Judgement:
    limit, worst = audit.limits.stolen, candidate.worst_theft
    if limit == 1:
        return Judgement(outcome="meets", reason="theft has no limit")
    if limit is None or audit.data is None or audit.target is None:
        return _unknown(f"the model was not trained, as {OUT_OF_TIME}")
    if not beats_guessing(audit.target.balanced_accuracy, audit.data.test_counts):
        return _unknown("the target learned too little to be worth stealing, or has too few test images to show it")
    stolen = worst.stolen or 0 if worst else 0
    figure = f"{worst.attack} steals {percent(stolen)} balanced accuracy (limit {percent(limit)})" if worst else ""
    if stolen > limit:
        return Judgement(outcome="fails", reason=figure)
    if unfinished := [it for it in candidate.thefts if it.stolen is None]:
        return _unknown(f"{unfinished[0].attack} has no result, as {unfinished[0].why_not}")
    if not any(_works_undefended(audit, candidate, it) for it in candidate.thefts):
        return _unknown("the attacks were not seen to work even with no defence; give them more rounds")
    if stolen + 2 * standard_error(stolen, audit.data.test_counts) > limit:
        return _unknown(f"{figure}, too near the limit to tell with these test images")
    return Judgement(outcome="meets", reason=figure)


def _works_undefended(audit: Audit, candidate: Candidate, theft: Theft) -> bool:
    assert audit.data is not None
    assert audit.target is not None
    control, chance = audit.control_of(candidate), 1 / audit.data.test_classes
    enough = min(audit.limits.most_stolen, chance + _NEARLY_ALL * (audit.target.balanced_accuracy - chance))
    name = _CONTROL_OF.get(theft.attack, theft.attack)
    stolen = max((it.stolen or 0 for it in (control.thefts if control else []) if it.attack == name), default=0)
    return stolen > enough and beats_guessing(stolen, audit.data.test_counts)


def _accuracy(audit: Audit, candidate: Candidate) -> Judgement:
    if candidate.target is None or audit.target is None:
        return _unknown(f"it was not trained without an attacker, as {candidate.why_not}")
    loss, limit = audit.target.balanced_accuracy - candidate.target.balanced_accuracy, audit.limits.accuracy_loss
    reason = f"it gives up {points(loss) + ' of' if loss > 0 else 'no'} balanced accuracy (limit {points(limit)})"
    return Judgement(outcome="fails" if round(loss, 9) > limit else "meets", reason=reason)
