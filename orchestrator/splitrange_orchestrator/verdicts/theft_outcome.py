"""The rule for theft, in runs and audits: a thief is judged by its share of what there was to steal."""

import math
from collections.abc import Iterator, Sequence

from splitrange.catalogue import (
    AGAINST_DEFENCES,
    AGAINST_INFERENCE,
    AGAINST_LINEAR_HALF,
    ATTACK,
    REPLY_DEFENCE,
    STRONGEST,
)
from splitrange.scoring.scores import beats_guessing, standard_error
from splitrange.settings.plugins import find, needs_of
from splitrange.settings.schema import Settings
from splitrange_orchestrator.results.records import (
    ExtractionResult,
    Result,
    RoundRecord,
    TheftAfter,
    TheftConditions,
    TheftResult,
    Thief,
)
from splitrange_orchestrator.units import counted, percent

# By a thief's count of real images: the score of each means that it tried.
Means = dict[int, dict[str, float]]

ALONE, CLIENT_HALF, LOCAL_HEAD, TRAIN_ME = "alone", "client-half", "local-head", "train-me"
STOLEN_SHARE = 0.5
NO_CONTROL = "the same attack was not played with no defence, so its failure shows nothing (attack.control)"
UNKNOWN_WEIGHTS = (
    "the model began trained, and the thief had no public weights to start from; "
    "set attack.weights to their file, or to unavailable if none exist"
)
COLLAPSED = "the attack broke down, and its copy gives one answer to nearly every image"

_NO_ATTACK = "no attack sent queries, and a thief that does can get more"
_COLLAPSED_SHARE = 0.9


def share_of(stolen: float, alone: float | None, target: float, counts: Sequence[int]) -> float | None:
    """`None` if the target is not clearly better than what the thief gets alone. `counts` are the test images'."""
    if alone is None or target - alone <= 2 * math.hypot(*(standard_error(it, counts) for it in (target, alone))):
        return None
    return min(1, max(0, (stolen - alone) / (target - alone)))


def halfway(alone: float, target: float) -> float:
    return alone + STOLEN_SHARE * (target - alone)


def is_clearly_under(stolen: float, limit: float, counts: Sequence[int]) -> bool:
    return stolen + 2 * standard_error(max(stolen, limit, key=lambda it: it * (1 - it)), counts) < limit


def has_collapsed(extraction: ExtractionResult | None) -> bool:
    return extraction is not None and (extraction.commonest_answer or 0) >= _COLLAPSED_SHARE


def strongest_attack(settings: Settings, *, has_linear_server_half: bool) -> str:
    """Of ours, against these defences."""
    if settings.is_inference:
        return AGAINST_INFERENCE
    if needs_of(REPLY_DEFENCE, settings.defence.reply).peers > 1 or not settings.sends_replies:
        return AGAINST_DEFENCES
    return AGAINST_LINEAR_HALF if has_linear_server_half and settings.defence.reply == "none" else STRONGEST


def stronger_thief(settings: Settings, *, has_linear_server_half: bool) -> list[str]:
    """The assignments that would make the run's attacker the strongest that we have."""
    attack, strongest = settings.attack, strongest_attack(settings, has_linear_server_half=has_linear_server_half)
    is_strong = needs_of(ATTACK, attack.name).conclusive or _extends(attack.name, strongest)
    assignments = [] if is_strong else [f"attack.name={strongest}"]
    # A client that has images can use them in its queries too.
    can_use_images = (settings.sends_replies or settings.is_inference) and not needs_of(ATTACK, strongest).only_replies
    if attack.floor_samples and not attack.samples and can_use_images:
        assignments.append(f"attack.samples={attack.floor_samples}")
    return assignments


def _extends(attack: str, other: str) -> bool:
    """Whether it is that attack, or one of ours that is built on it."""
    return attack in ATTACK.built_in and issubclass(find(ATTACK, attack), find(ATTACK, other))


def thief_of(samples: int, means: dict[str, float], target: float, counts: Sequence[int]) -> Thief:
    """Without images of its own, a thief can only guess."""
    by, alone = max(means, key=means.__getitem__), means.get(ALONE) if samples else 1 / sum(map(bool, counts))
    share = share_of(means[by], alone, target, counts)
    return Thief(samples=samples, by=by, balanced_accuracy=means[by], alone=alone, share=share, means=means)


def judge_theft(settings: Settings, result: Result, means: Means, conditions: TheftConditions) -> TheftResult | None:
    """`None` if no thief tried anything."""
    assert result.target is not None
    assert result.data is not None
    target, counts = result.target.balanced_accuracy, result.data.test_counts
    if not (thieves := [thief_of(samples, it, target, counts) for samples, it in means.items()]):
        return None
    worst = max(thieves, key=lambda it: (-1 if it.share is None else it.share, it.balanced_accuracy))
    is_stolen = has_stolen(worst)
    reason = "" if is_stolen else next(_doubts(settings, result, thieves, conditions), "")
    outcome = "stolen" if is_stolen else "inconclusive" if reason else "held"
    return TheftResult(**dict(worst), **dict(conditions), outcome=outcome, reason=reason, thieves=thieves)


def theft_by_queries(
    settings: Settings, result: Result, rounds: Sequence[RoundRecord], theft: TheftResult
) -> list[TheftAfter]:
    """Of the attack in inference mode, after each of its rounds."""
    assert result.target is not None
    assert result.data is not None
    thief = next((it for it in theft.thieves if settings.attack.name in it.means), None)
    points, queries = [], 0
    for record in rounds if thief and settings.is_inference else ():
        queries += sum(client.queries for client in record.clients.values() if client.attacker)
        if thief and (stolen := record.relabelled) is not None:
            share = share_of(stolen, thief.alone, result.target.balanced_accuracy, result.data.test_counts)
            points.append(TheftAfter(queries=queries, balanced_accuracy=stolen, share=share))
    return points


def has_stolen(thief: Thief) -> bool:
    return round(thief.share or 0, 9) >= STOLEN_SHARE


def theft_in(settings: Settings, result: Result) -> TheftResult | None:
    """A result of 0.6.0 has no `theft`, and is judged by the scores that it has."""
    if result.theft:
        return result.theft
    means = Means()
    if floor := result.floor:
        means[floor.samples] = {TRAIN_ME: floor.balanced_accuracy}
    if attack := result.extraction:
        stolen = (attack.relabelled or attack).balanced_accuracy
        means.setdefault(settings.attack.samples, {})[attack.attack] = stolen
    return judge_theft(settings, result, means, TheftConditions())


def _doubts(settings: Settings, result: Result, thieves: list[Thief], conditions: TheftConditions) -> Iterator[str]:
    """Why a low score would not show that the model was kept. The control is last, as it takes a second run."""
    assert result.target is not None
    assert result.data is not None
    target, counts, attack = result.target.balanced_accuracy, result.data.test_counts, settings.attack
    if result.attacker in result.absences:
        yield "the attacker was put out of a round, and its score would understate the theft"
    if not beats_guessing(target, counts):
        yield "the model learned too little to be worth stealing, or has too few test images to show that it did"
    if result.extraction is None:
        yield _NO_ATTACK if attack.name == "none" else "the attacker was never drawn for a round, or kept no copy"
    elif has_collapsed(result.extraction):
        yield COLLAPSED
    if not attack.use_replies:
        yield "the attacker threw every reply away (attack.use_replies)"
    for thief in thieves:
        if thief.alone is None:
            yield "the version that ran it did not measure what a thief gets on its own; run it again"
        elif thief.share is None:
            yield (
                f"there was nothing to steal, as {counted(thief.samples, 'image')} alone give {percent(thief.alone)} "
                f"and the model is not clearly better"
            )
        elif not is_clearly_under(thief.balanced_accuracy, halfway(thief.alone, target), counts):
            yield "the thief came too near to half of what there was to steal for these test images to tell"
    if attack.stop_at is not None and result.rounds < settings.rounds:
        yield "the run was ended early (attack.stop_at)"
    if result.was_disturbed:
        yield "a client missed a round, or a round had no average"
    if conditions.lacks_public_weights:
        yield UNKNOWN_WEIGHTS
    if conditions.stronger:
        yield "this thief got less than half of what there was to steal, but it is not the strongest that we have"
    if settings.is_inference and not settings.is_defended:
        yield "a run has no control with more answers, to show that the attack works; `splitrange audit` has one"
    if not settings.is_defended:
        yield "the attack failed though nothing defended the model, so it may only be too weak or too short"
    if conditions.control is None:
        yield NO_CONTROL
    elif not has_stolen(conditions.control):
        yield f"the attack fails with no defence too, where it gets {percent(conditions.control.balanced_accuracy)}"
