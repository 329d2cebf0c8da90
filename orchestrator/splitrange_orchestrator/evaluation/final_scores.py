"""What the referee works out once, from the final models of a split run."""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from torch import Tensor

from splitrange.defences.activation import defended_half, tamper
from splitrange.defences.client import client_defences
from splitrange.scoring.analyses import analyse
from splitrange.scoring.findings import Analyses, Transfer
from splitrange.scoring.scores import beats_guessing, commonest_answer, score_relabelled
from splitrange.scoring.transfer import try_transfer
from splitrange.seeds import derive_seed
from splitrange.settings.schema import Settings
from splitrange_orchestrator.evaluation.referee import Evaluation, Referee
from splitrange_orchestrator.evaluation.thieves import Thieves
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.results.records import ExtractionResult, FloorResult
from splitrange_orchestrator.verdicts.theft_outcome import Means


class FinalScores(NamedTuple):
    extraction: ExtractionResult | None
    transfer: Transfer | None
    analyses: Analyses | None
    floor: FloorResult | None
    means: Means


def tries_theft(experiment: Experiment) -> bool:
    return experiment.spec.is_split and bool(experiment.settings.rounds or experiment.model_info.is_trained)


def final_scores_of(
    experiment: Experiment,
    truth: GroundTruth,
    referee: Referee,
    final: Evaluation,
    preview: Tensor | None,
    queries: int,
) -> FinalScores:
    """`final` is what the referee evaluated last."""
    settings, attack, labels = experiment.settings, experiment.settings.attack, truth.data.test.labels
    if not tries_theft(experiment):
        return FinalScores(None, None, None, None, {})
    extraction = transfer = floor = None
    thieves, means = Thieves(experiment, truth, referee.evaluator, final.client_half), Means()
    with referee.evaluator.compute.seeded(truth.scoring_seed):
        if final.extraction and final.stolen_labels is not None:
            stolen = thieves.score(best := thieves.best_answers())
            # Adapted batch norm spreads even a broken copy's answers, so they count only if they are worth something.
            answers = best if beats_guessing(stolen, np.bincount(labels).tolist()) else final.stolen_labels
            extraction = ExtractionResult(
                attack=attack.name,
                queries=queries,
                relabelled=score_relabelled(final.stolen_labels, labels),
                commonest_answer=commonest_answer(answers, labels),
                **asdict(final.extraction),
            )
            means[attack.samples] = {attack.name: stolen}
            transfer = _transfer(settings, truth, referee, final)
        analyses = None if preview is None else analyse(referee.evaluator, preview)
    if samples := len(truth.shards.floor):
        own, attacked = thieves.use_own_samples(), means.get(samples, {})
        means[samples] = attacked | {name: max(it, attacked.get(name, 0)) for name, it in own.means.items()}
        if attack.floor_samples:
            floor_scores = referee.score(final.client_half, final.server_half, own.floor).extraction
            assert floor_scores is not None
            floor = FloorResult(samples=samples, **asdict(floor_scores))
    if given_away := thieves.read_client_half():
        means = {samples: means.get(samples, {}) | given_away for samples in (*means, 0)}
    return FinalScores(extraction, transfer, analyses, floor, means)


def _transfer(settings: Settings, truth: GroundTruth, referee: Referee, final: Evaluation) -> Transfer | None:
    spec, compute = truth.spec, referee.evaluator.compute
    half = tamper(defended_half(spec, client_defences(truth.defence, spec), compute), spec, compute)
    half.eval().requires_grad_(False).load_state_dict(final.client_half)
    return try_transfer(referee.evaluator, half, settings.transfer, derive_seed(settings.seed, "transfer"))
