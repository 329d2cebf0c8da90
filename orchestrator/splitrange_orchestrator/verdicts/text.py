"""A run's plan and outcome in a few sentences. They never call a model safe."""

from collections.abc import Iterable, Iterator, Sequence

from rich.filesize import decimal

from splitrange.catalogue import ATTACK
from splitrange.scoring.scores import beats_guessing
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.results.records import DataResult, Result, RoundRecord
from splitrange_orchestrator.results.tally import clients_in, tally_dispatch
from splitrange_orchestrator.units import counted, duration, percent
from splitrange_orchestrator.verdicts.leak_outcome import judge_leak
from splitrange_orchestrator.verdicts.leak_text import describe_exposure, describe_leak, describe_privacy, leak_details
from splitrange_orchestrator.verdicts.theft_outcome import theft_in
from splitrange_orchestrator.verdicts.theft_text import describe_theft, measure_of, theft_details

_SAFE_MINIMUM = 3
_MOST_NAMED = 3
# A loss comes first, and nothing that held comes before a doubt.
_ORDER = ("leaked", "stolen", "useless", "inconclusive", "held", "aside")


def describe_plan(settings: Settings) -> str:
    model, attack, inversion = settings.model, settings.attack, settings.inversion
    cut, clients = ", federated", counted(settings.clients.count, "client")
    if settings.is_split:
        opponent = "no attacker" if attack.name == "none" else attack.name + _when(settings)
        cut = f", cut after {model.cut}" if isinstance(model.cut, str) else f", cut at layer {model.cut}"
        clients = f"{counted(settings.clients.count, 'honest client')} and {opponent}"
    rounds = settings.training_rounds if settings.is_inference else settings.rounds
    training = f"{counted(rounds, 'round')} of {counted(settings.train.steps_per_round or 0, 'step')}"
    if settings.is_inference:
        training = f"{training}, then " * bool(rounds)
        training += f"{counted(settings.rounds - rounds, 'round')} of inference"
    elif frozen := settings.train.frozen_rounds:
        training += f" (the last {frozen} frozen)"
    if settings.data.partition != "iid":
        clients += f", {settings.data.partition} partition"
    attacks = "every inversion attack" if inversion.attack == "auto" else inversion.attack
    probe = "" if inversion.attack == "none" else f"then {attacks} on {counted(inversion.images, 'image')}, "
    built = "" if is_plugin(model.name) else f" at width {model.width}"
    built += f" from {model.weights}" if model.weights else ""
    public = f" A thief starts from {attack.weights_file}." if attack.weights_file and settings.is_split else ""
    return (
        f"{model.name}{built}{cut}, on {settings.data.source}: {clients}, "
        f"{training if settings.rounds else 'no training'}, {probe}seed {settings.seed}.{public}"
    )


def _when(settings: Settings) -> str:
    attack = settings.attack
    needs = needs_of(ATTACK, attack.name)
    if not needs.queries:
        return " after the last round"
    if settings.is_inference:
        return f" with {attack.queries:,} answers" if attack.queries else ""
    return " in the last rounds" if attack.queries or needs.steps_option else f" from round {attack.start_round}"


def verdict(settings: Settings, result: Result, rounds: Sequence[RoundRecord]) -> list[str]:
    """For a completed run: what was lost, how much, and what to try. The first sentence is the headline."""
    findings = sorted(_findings(settings, result), key=lambda it: _ORDER.index(it[0]))
    return [
        *(sentence for _, sentences in findings for sentence in sentences),
        *describe_untested_classes(result.data),
        *_faults(result, rounds),
        *_defence(settings, result, rounds),
        *_encryption(settings, result),
        *describe_privacy(settings, result),
    ]


def details(settings: Settings, result: Result) -> Iterator[str]:
    """What the report adds to the verdict."""
    yield from theft_details(settings, result)
    if result.inversion:
        yield from leak_details(settings, result.inversion)
    if cost := result.encryption:
        share = f"{cost.fraction * 100:g}% of each update" if cost.fraction < 1 else "the updates"
        size, seconds = decimal(cost.upload_bytes), duration(cost.cpu_seconds)
        yield f"Encrypting {share} took {size} a client and {seconds} of CPU a round."


def _findings(settings: Settings, result: Result) -> Iterator[tuple[str, Iterable[str]]]:
    target, data, inversion = result.target, result.data, result.inversion
    assert target is not None
    assert data is not None
    is_trained = bool(settings.rounds or settings.model.weights or is_plugin(settings.model.name))
    accuracy = f"{percent(target.balanced_accuracy)} {measure_of(data)}"
    guessing = f"guessing gets {percent(1 / data.test_classes)}"
    if inversion:
        yield judge_leak(inversion)[0], describe_leak(settings, inversion, accuracy * is_trained)
        if other := inversion.other_server:
            yield judge_leak(other)[0], describe_leak(settings, other, accuracy * is_trained)
    theft = theft_in(settings, result)
    is_useless = is_trained and not beats_guessing(target.balanced_accuracy, data.test_counts)
    if is_useless:
        sentence = f"Inconclusive: the model is not clearly better than a guess. It has {accuracy}; {guessing}."
        yield "useless", [sentence]
    if theft and (theft.outcome == "stolen" or not is_useless):
        is_aside = theft.outcome == "inconclusive" and settings.attack.name == "none"
        yield "aside" if is_aside else theft.outcome, describe_theft(settings, result, theft)
    elif not is_trained:
        yield "aside", ["The model was untrained; a trained one can leak more, or less."]
    elif not is_useless:
        yield "aside", [f"The model has {accuracy}; {guessing}."]
    if not (theft or inversion):
        why = "The attacker kept no copy, or missed its rounds" if result.attacker else "No attack ran"
        yield "aside", [f"{why}, so this run says nothing about theft or leaks."]


def describe_untested_classes(data: DataResult | None) -> Iterator[str]:
    if names := data and data.untested_classes:
        named = ", ".join(names[:_MOST_NAMED]) + ", …" * (len(names) > _MOST_NAMED)
        yield f"Every score leaves out the classes with no test image: {named}."


def _faults(result: Result, rounds: Sequence[RoundRecord]) -> Iterator[str]:
    for name, absence in list(result.absences.items())[:_MOST_NAMED]:
        yield f"{name} was away in {_rounds(absence.rounds)}, which changes the scores: {absence.cause}."
    if len(result.absences) > _MOST_NAMED:
        yield f"So were {len(result.absences) - _MOST_NAMED} more, which result.json lists."
    if numbers := result.unaveraged_rounds:
        yield f"Nothing was averaged in {_rounds(numbers)}: {rounds[numbers[-1] - 1].unaveraged}."
    if result.setbacks:
        yield f"The run went back {counted(len(result.setbacks), 'time')}, last because {result.setbacks[-1].cause}."


def _rounds(numbers: Sequence[int]) -> str:
    return f"round {numbers[0]}" if len(numbers) == 1 else f"{len(numbers)} rounds, from round {numbers[0]}"


def _defence(settings: Settings, result: Result, rounds: Sequence[RoundRecord]) -> Iterator[str]:
    if settings.defence.client:
        yield f"Honest clients defended themselves with {' and '.join(settings.defence.client)}."
    if not (settings.sends_replies or settings.is_inference):
        yield "The split server sent no replies."
    if result.dispatch is None:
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
    yield from _exclusions([it for it in rounds[: settings.training_rounds] if not (it.absent or it.unaveraged)])


def _exclusions(rounds: Sequence[RoundRecord]) -> Iterator[str]:
    averaged = [record for record in rounds if record.uploads]
    if any(not client.averaged for record in averaged for client in record.clients.values()):
        attacker, honest = (clients_in(averaged, attacker=role) for role in (True, False))
        counts = [
            f"{sum(not client.averaged for client in clients)} of {whose} {counted(len(clients), 'update')}"
            for clients, whose in ((attacker, "the attacker's"), (honest, "honest clients'"))
            if clients
        ]
        yield f"It kept {' and '.join(counts)} out of the average."
    if lost := len(rounds) - len(averaged):
        yield f"In {counted(lost, 'round')} it trusted fewer than clients.minimum, and nothing was averaged."


def _encryption(settings: Settings, result: Result) -> Iterator[str]:
    if settings.is_inference and not settings.training_rounds:
        return
    if result.encryption or not settings.encryption.fraction:
        yield from describe_exposure(settings, result)
    if result.encryption and settings.clients.minimum < _SAFE_MINIMUM:
        yield f"With clients.minimum = {settings.clients.minimum}, a decrypted sum can give one client's update away."
