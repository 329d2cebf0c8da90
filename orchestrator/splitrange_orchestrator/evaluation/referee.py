"""The referee: pulls the halves and the surrogate from the services, and scores them against the ground truth."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from splitrange.defences.activation import defended_meta_half
from splitrange.defences.client import client_defences
from splitrange.errors import DivergedError, RunError
from splitrange.models.halves import State, meta_halves
from splitrange.scoring.analyses import DriftMonitor, analyse
from splitrange.scoring.evaluator import Evaluator
from splitrange.scoring.findings import Analyses, Drift
from splitrange.scoring.scores import Labels, Score, SurrogateScore, score, score_relabelled, score_surrogate
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.evaluation.model_thread import in_model_thread
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.federation.calls import Federation
from splitrange_services.parties import Role
from splitrange_services.transport.tensors import TensorSpec, TensorSpecs, specs_of

_PREVIEW_ROWS, _PREVIEW_CLASSES, _PREVIEW_PIXELS = 12, 10, 2**23


class Evaluation(NamedTuple):
    client_half: State
    server_half: State
    surrogate: State | None
    target: Score
    extraction: SurrogateScore | None
    target_labels: Labels
    stolen_labels: Labels | None
    drift: Drift | None
    relabelled: float | None
    within_class: dict[str, float] | None = None

    def whole_models(self) -> dict[str, State]:
        heads = {"target": self.server_half, "surrogate": self.surrogate}
        return {name: self.client_half | head for name, head in heads.items() if head is not None}


class Referee:
    def __init__(self, federation: Federation, truth: GroundTruth, attacker: str | None, device: str) -> None:
        self._federation = federation
        self._truth = truth
        self.attacker = attacker
        defences = client_defences(truth.defence, truth.spec)
        self.evaluator = Evaluator(truth.spec, truth.data.test, truth.statistics, device, defences)
        self._drift = DriftMonitor(self.evaluator) if truth.spec.is_split else None
        halves = defended_meta_half(truth.spec, truth.defence), meta_halves(truth.spec).server
        client_half, server_half = (specs_of(half.state_dict()) for half in halves)
        self._holders = {str(Role.AGGREGATOR): client_half}
        if truth.spec.is_split:
            self._holders[Role.SPLIT_SERVER] = server_half
        self._surrogate_specs = server_half

    async def evaluate(self, number: int, *, is_start: bool = False) -> Evaluation:
        """At the start there is nothing to ask the attacker for, and no drift."""
        if is_start or not self.attacker:
            return await self._evaluate(number, self._holders, with_drift=not is_start)
        try:
            return await self._evaluate(number, self._holders | {self.attacker: self._surrogate_specs}, with_drift=True)
        except DivergedError as error:
            await self._evaluate(number, self._holders, with_drift=False)  # which raises if it was the target
            raise RunError(
                "the attacker's surrogate diverged, and the target did not; try a lower attack.matching_lr "
                "if the attack matches replies, or else a lower attack.lr_factor"
            ) from error

    async def _evaluate(self, number: int, holders: Mapping[str, TensorSpecs], *, with_drift: bool) -> Evaluation:
        fetches = (self._federation.fetch_model(name, number, specs) for name, specs in holders.items())
        held = dict(zip(holders, await all_of(fetches), strict=True))
        client_half, server_half = held.pop(Role.AGGREGATOR), held.pop(Role.SPLIT_SERVER, {})
        surrogate = next(filter(None, held.values()), None)
        return await in_model_thread(self.score, client_half, server_half, surrogate, with_drift=with_drift)

    def score(
        self, client_half: State, server_half: State, surrogate: State | None, *, with_drift: bool = False
    ) -> Evaluation:
        truth = self._truth.data.test.labels
        with self.evaluator.compute.seeded(self._truth.scoring_seed):
            target, stolen = self.evaluator.evaluate(client_half, server_half, surrogate)
            drift = self._drift.look() if self._drift and with_drift else None
        extraction = None if stolen is None else score_surrogate(stolen, target, truth)
        relabelled = None if stolen is None else score_relabelled(stolen, truth).balanced_accuracy
        return Evaluation(
            client_half, server_half, surrogate, score(target, truth), extraction, target, stolen, drift, relabelled
        )

    async def with_variance(self, evaluation: Evaluation, number: int) -> Evaluation:
        """`evaluation` must be the last one."""
        preview = await self.preview(number)
        if preview is None or not (found := await in_model_thread(self._analyse, preview)):
            return evaluation
        shares = {"real": found.real.within_class, "generated": found.generated.within_class}
        return evaluation._replace(within_class=shares)

    def _analyse(self, preview: Tensor) -> Analyses | None:
        with self.evaluator.compute.seeded(self._truth.scoring_seed):
            return analyse(self.evaluator, preview)

    async def preview(self, number: int) -> Tensor | None:
        """What the attacker generates, as (rows, classes, channels, size, size)."""
        if not self.attacker:
            return None
        spec = self._truth.spec
        classes = min(spec.classes, _PREVIEW_CLASSES)
        leading = min(_PREVIEW_ROWS, max(2, _PREVIEW_PIXELS // (classes * spec.size**2))), classes
        specs = {"images": TensorSpec((*leading, spec.channels, spec.size, spec.size), (torch.float32,))}
        return (await self._federation.fetch_preview(self.attacker, number, *leading, specs)).get("images")
