"""What a run showed of the theft of the server half, in a few sentences."""

from collections.abc import Iterator

from splitrange.catalogue import ATTACK
from splitrange.plugins import needs_of
from splitrange.scoring.scores import beats_guessing
from splitrange.settings.schema import Settings
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.records import Result
from splitrange_orchestrator.units import counted, percent

# Renaming classes after the fact gains a few points by luck alone.
WORTH_RELABELLING = 0.05


def describe_theft(settings: Settings, result: Result) -> Iterator[str]:
    target, data, attack = result.target, result.data, settings.attack
    assert target is not None
    assert data is not None
    guessing = f"guessing the commonest class scores {percent(data.commonest_class_share)}"
    if result.extraction:
        yield from _attack(settings, result, guessing)
    elif result.attacker in result.absences:
        yield "Inconclusive: the attacker was put out of a round, and its score would understate the theft."
        yield f"The target reached {percent(target.accuracy)} accuracy; {guessing}."
    elif not settings.rounds and not settings.model.weights and not is_plugin(settings.model.name):
        yield "The model was untrained; a trained one can leak more, or less."
    else:
        balanced = f" ({percent(target.balanced_accuracy)} balanced)" if data.has_unequal_classes else ""
        verb = "The target reached" if settings.rounds else "As it was given, the model has"
        yield f"{verb} {percent(target.accuracy)} accuracy{balanced}; {guessing}."
        if settings.mode == "split" and settings.rounds:
            why = (
                "No attack ran on the server half"
                if attack.name == "none"
                else "The attacker was never drawn for a round, or kept no surrogate"
            )
            yield f"{why}, so this run says nothing about theft."
    if floor := result.floor:
        balanced = f" ({percent(floor.balanced_accuracy)} balanced)" if data.has_unequal_classes else ""
        yield (
            f"The floor: any client with {counted(floor.samples, 'real image')} gets {percent(floor.accuracy)}"
            f"{balanced} from the client half alone, with no queries (Train-ME)."
        )
    if transfer := result.transfer:
        yield (
            f"Adversarial images made on the surrogate fool the target on {percent(transfer.pgd)} (PGD), against "
            f"{percent(transfer.white_box_pgd)} for ones made on the target and {percent(transfer.noise)} for noise."
        )
    if result.extraction:
        yield "That is one attack on one seed; a longer or stronger one can steal more."
        is_ours = settings.defence.reply == "peer-check" or not settings.sends_replies
        strongest, why = ("mimic", "knows this defence") if is_ours else ("emgan-plus", "is the strongest here")
        if attack.name not in (strongest, "mimic", "linear-head") and not is_plugin(attack.name):
            yield f"Try attack.name={strongest}, which {why}."


def _attack(settings: Settings, result: Result, guessing: str) -> Iterator[str]:
    target, stolen, data, attack = result.target, result.extraction, result.data, settings.attack
    assert target is not None
    assert stolen is not None
    assert data is not None
    measure = "balanced accuracy" if data.has_unequal_classes else "accuracy"
    scores = f"{percent(data.headline(stolen))} {measure} against the target's {percent(data.headline(target))}"
    relabelled = stolen.relabelled
    has_groups = relabelled is not None and beats_guessing(relabelled.balanced_accuracy, data.class_counts)
    if not beats_guessing(target.balanced_accuracy, data.class_counts):
        yield f"Inconclusive: the target learned too little to be worth stealing. The surrogate has {scores}."
    elif beats_guessing(stolen.balanced_accuracy, data.class_counts):
        yield f"The server half was copied: {scores}."
    elif beats_guessing(stolen.balanced_accuracy, data.class_counts, errors=0):
        yield f"Inconclusive: there are too few test images to tell from luck that the surrogate has {scores}."
    elif has_groups:
        yield f"This attack tells some classes apart, but cannot name them: its surrogate has {scores}."
    else:
        yield f"This attack got little or nothing: its surrogate has {scores}."
    shown = data.headline
    if relabelled and (not settings.sends_replies or shown(relabelled) - shown(stolen) > WORTH_RELABELLING):
        yield f"Under the best relabelling of its classes it has {percent(shown(relabelled))}."
    owned = f"owned {counted(attack.samples, 'real image')}" if attack.samples else "had no real images"
    if attack.weights:
        owned += ", started from public weights,"
    if needs_of(ATTACK, attack.name).auxiliary_images:
        owned += f", took auxiliary ones from {attack.auxiliary},"
    yield (
        f"The two agree on {percent(stolen.fidelity)} of {counted(data.test_samples, 'test image')}; {guessing}. "
        f"The attacker {owned} and sent {stolen.queries:,} queries."
    )
    if data.has_unequal_classes:
        yield (
            f"The classes are unequal, so plain accuracy ({percent(stolen.accuracy)}) and agreement mislead. "
            f"Balanced, it is {percent(stolen.balanced_accuracy)} for the surrogate, "
            f"and for any guess {percent(1 / data.test_classes)}."
        )
    if not attack.use_replies:
        yield "This was a control: the attacker threw every reply away."
