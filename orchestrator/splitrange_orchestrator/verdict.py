"""A run's plan and outcome in a few sentences. They never call a model safe."""

import math
from collections.abc import Iterator, Sequence

from rich.filesize import decimal

from splitrange.settings.schema import Settings
from splitrange_orchestrator.leak_verdict import describe_exposure, describe_leak, describe_privacy
from splitrange_orchestrator.records import DataResult, Result, RoundRecord
from splitrange_orchestrator.tally import tally_dispatch
from splitrange_orchestrator.units import counted, duration, percent

_SAFE_MINIMUM = 3


def describe_plan(settings: Settings) -> str:
    model, attack, inversion = settings.model, settings.attack, settings.inversion
    cut, clients = ", federated", counted(settings.clients.count, "client")
    if settings.mode == "split":
        opponent = "no attacker" if attack.name == "none" else f"{attack.name} from round {attack.start_round}"
        cut = f", cut at layer {model.cut}"
        clients = f"{counted(settings.clients.count, 'honest client')} and {opponent}"
    training = f"{counted(settings.rounds, 'round')} of {counted(settings.train.steps_per_round or 0, 'step')}"
    probe = "" if inversion.attack == "none" else f"then {inversion.attack} on {counted(inversion.images, 'image')}, "
    return (
        f"{model.name} at width {model.width}{cut}, on {settings.data.source}: {clients}, "
        f"{training if settings.rounds else 'no training'}, {probe}seed {settings.seed}."
    )


def verdict(settings: Settings, result: Result, rounds: Sequence[RoundRecord]) -> list[str]:
    """For a completed run. The first sentence is the headline."""
    theft, leak = list(_theft(settings, result)), list(describe_leak(settings, result))
    leads_with_leak = result.inversion and (result.inversion.outcome == "leaked" or not result.extraction)
    return [
        *(leak + theft if leads_with_leak else theft + leak),
        *_defence(settings, result, rounds),
        *_encryption(settings, result),
        *describe_privacy(settings, result),
    ]


def _beats_guessing(balanced_accuracy: float, data: DataResult) -> bool:
    """By three standard errors, and by a tenth of the way to a perfect score."""
    chance = 1 / data.test_classes
    noise = math.sqrt(chance * (1 - chance) / data.test_samples)
    return balanced_accuracy - chance > max(3 * noise, (1 - chance) / 10)


def _theft(settings: Settings, result: Result) -> Iterator[str]:
    target, stolen, data, attack = result.target, result.extraction, result.data, settings.attack
    assert target is not None
    assert data is not None
    guessing = f"guessing the commonest class scores {percent(data.commonest_class_share)}"
    if stolen is None:
        if not settings.rounds:
            yield "The model was untrained; a trained one can leak more, or less."
            return
        yield f"The target reached {percent(target.accuracy)} accuracy; {guessing}."
        if settings.mode == "split":
            never_drawn = "The attacker was never drawn for a round"
            why = "No attack ran on the server half" if attack.name == "none" else never_drawn
            yield f"{why}, so this run says nothing about theft."
        return
    scores = f"{percent(stolen.accuracy)} accuracy against the target's {percent(target.accuracy)}"
    if not _beats_guessing(target.balanced_accuracy, data):
        yield f"Inconclusive: the target learned too little to be worth stealing. The surrogate has {scores}."
    elif not _beats_guessing(stolen.balanced_accuracy, data):
        yield f"This attack got little or nothing: its surrogate has {scores}."
    else:
        yield f"The server half was copied: {scores}."
    owned = f"owned {counted(attack.samples, 'real image')}" if attack.samples else "had no real images"
    yield (
        f"The two agree on {percent(stolen.fidelity)} of {counted(data.test_samples, 'test image')}; {guessing}. "
        f"The attacker {owned} and sent {stolen.queries:,} queries."
    )
    if data.commonest_class_share > 1.5 / data.test_classes:
        yield (
            f"The classes are unequal, so read balanced accuracy too: {percent(stolen.balanced_accuracy)} "
            f"for the surrogate, {percent(target.balanced_accuracy)} for the target."
        )
    if not attack.use_replies:
        yield "This was a control: the attacker threw every reply away."
    yield "That is one attack on one seed; a longer or stronger one can steal more."


def _defence(settings: Settings, result: Result, rounds: Sequence[RoundRecord]) -> Iterator[str]:
    if settings.defence.client:
        yield f"Honest clients defended their updates with {' and '.join(settings.defence.client)}."
    if result.dispatch is None:
        if not settings.defence.client and not result.inversion:
            yield "No defence was on."
        return
    whole, last = result.dispatch, tally_dispatch(rounds[-1:])

    def share(overall: float | None, final: float | None, whose: str) -> str:
        in_the_end = "" if final is None else f" ({percent(final)} in the last round)"
        return "" if overall is None else f"{percent(overall)} of {whose} replies{in_the_end}"

    shares = [
        share(whole.attacker_withheld, last.attacker_withheld, "the attacker's"),
        share(whole.honest_withheld, last.honest_withheld, "honest clients'"),
    ]
    yield f"The defence, {settings.defence.reply}, withheld {' and '.join(filter(None, shares))}."


def _encryption(settings: Settings, result: Result) -> Iterator[str]:
    if (cost := result.encryption) is None:
        yield "Updates were not encrypted: the aggregator saw every one."
        return
    share = f"{cost.fraction * 100:g}% of each update" if cost.fraction < 1 else "the updates"
    size, seconds = decimal(cost.upload_bytes), duration(cost.cpu_seconds)
    yield f"Encrypting {share} took {size} a client and {seconds} of CPU a round."
    yield from describe_exposure(settings, result)
    if settings.clients.minimum < _SAFE_MINIMUM:
        yield f"With clients.minimum = {settings.clients.minimum}, a decrypted sum can give one client's update away."
