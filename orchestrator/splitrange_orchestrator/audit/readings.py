"""What an audit takes from the result of each of its runs."""

from splitrange.catalogue import ATTACK
from splitrange.settings.plugins import needs_of
from splitrange_orchestrator.audit.records import Candidate, Reconstruction, Theft
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.verdicts.leak_outcome import EARLY, Exposure, LeakLimits, attack_doubts, worst_attacker
from splitrange_orchestrator.verdicts.theft_outcome import has_collapsed

# Such a defence leaves nothing to an attack that learns from replies alone, and breaks nothing.
_NEXT_TO_NO_REPLIES = 0.99


def reconstruction_of(run: str, result: Result, limits: LeakLimits) -> Reconstruction:
    inversion = result.inversion
    assert inversion is not None
    leak = inversion.attackers[worst := worst_attacker(inversion.attackers, limits)]
    return Reconstruction(
        **dict(Exposure.of(leak, limits)),
        run=run,
        psnr=leak.psnr,
        mse=leak.mse,
        still_gaining=inversion.still_gaining or 0,
        is_early=worst == EARLY,
        picked_out=leak.picked_out,
        was_cut_short=inversion.stopped_early,
        doubt=next(attack_doubts(inversion, limits), ""),
    )


def note_silent_thieves(candidate: Candidate, run: str, result: Result) -> None:
    """What thieves got in that run with no query, where that is more than they had."""
    assert result.target is not None
    for thief in result.theft.thieves if result.theft else ():
        for means, stolen in thief.means.items():
            found = Theft(attack=means, run=run, samples=thief.samples, stolen=stolen, alone=thief.alone)
            found.target = result.target.balanced_accuracy
            earlier = [it for it in candidate.thefts if it.samples == found.samples and not it.sends_queries]
            if not found.sends_queries and all(stolen > (it.stolen or -1) for it in earlier):
                candidate.thefts = [*(it for it in candidate.thefts if it not in earlier), found]


def note_theft(theft: Theft, result: Result) -> None:
    assert result.target is not None
    thief = next((it for it in (result.theft.thieves if result.theft else []) if theft.attack in it.means), None)
    if thief is None:
        theft.why_not = "it kept no surrogate"
        return
    theft.stolen, theft.alone, theft.why_not = thief.means[theft.attack], thief.alone, ""
    theft.target, theft.by_queries = result.target.balanced_accuracy, result.theft.by_queries if result.theft else []
    withheld = (result.dispatch and result.dispatch.attacker_withheld) or 0
    is_starved = needs_of(ATTACK, theft.attack).only_replies and withheld >= _NEXT_TO_NO_REPLIES
    theft.has_collapsed = has_collapsed(result.extraction) and not is_starved
