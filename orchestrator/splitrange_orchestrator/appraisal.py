"""What the referee works out once, from the final models of a split run."""

from dataclasses import asdict
from typing import NamedTuple

from torch import Tensor

from splitrange.scoring.analyses import analyse
from splitrange.scoring.findings import Analyses, Transfer
from splitrange.scoring.scores import score_relabelled
from splitrange.scoring.transfer import try_transfer
from splitrange.seeds import derive_seed
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.floor import train_floor
from splitrange_orchestrator.ground_truth import GroundTruth
from splitrange_orchestrator.records import ExtractionResult, FloorResult
from splitrange_orchestrator.referee import Examination, Referee


class Appraisal(NamedTuple):
    """Its names are those of `result.json`."""

    extraction: ExtractionResult | None
    transfer: Transfer | None
    analyses: Analyses | None
    floor: FloorResult | None


def appraise(
    experiment: Experiment,
    truth: GroundTruth,
    referee: Referee,
    final: Examination,
    preview: Tensor | None,
    queries: int,
) -> Appraisal:
    """`final` is what the referee examined last."""
    settings, is_trained = experiment.settings, experiment.facts.is_trained
    extraction = transfer = floor = None
    if final.extraction and final.stolen_labels is not None:
        relabelled = score_relabelled(final.stolen_labels, truth.data.test.labels)
        scores = asdict(final.extraction)
        extraction = ExtractionResult(attack=settings.attack.name, queries=queries, relabelled=relabelled, **scores)
        transfer = try_transfer(referee.examiner, settings.transfer, derive_seed(settings.seed, "transfer"))
    analyses = None if preview is None else analyse(referee.examiner, preview)
    if (
        truth.spec.is_split
        and (settings.rounds or is_trained)
        and settings.attack.floor_samples
        and (samples := len(truth.shards.floor))
    ):
        surrogate = train_floor(settings, truth, final.client_half)
        floor_scores = referee.score(final.client_half, final.server_half, surrogate).extraction
        assert floor_scores is not None
        floor = FloorResult(samples=samples, **asdict(floor_scores))
    return Appraisal(extraction, transfer, analyses, floor)
