"""The most that each thief gets, by any means, and what it gets without taking part."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.defences.activation import defended_half, layers_of
from splitrange.defences.client import client_defences
from splitrange.errors import DivergedError
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.own_samples import fit_linear_head, train_alone
from splitrange.extraction.train_me import TrainMe
from splitrange.models.halves import State, snapshot
from splitrange.preflight.resolve import usual_lr_factor
from splitrange.scoring.evaluator import Evaluator
from splitrange.scoring.scores import Labels, score_relabelled
from splitrange.seeds import derive_seed
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.verdicts.theft_outcome import ALONE, CLIENT_HALF, LOCAL_HEAD, TRAIN_ME


class OwnSamples(NamedTuple):
    """`floor` is Train-ME's surrogate behind the client half as it is, with any defence's layers."""

    floor: State
    means: dict[str, float]


class Thieves:
    """No means here sends a query, so none needs a service. Scores are balanced, under the best naming of the classes.

    A thief's machine is its own, so each means is tried with and without the layers of a defence.
    """

    def __init__(self, experiment: Experiment, truth: GroundTruth, evaluator: Evaluator, client_half: State) -> None:
        self._settings = settings = experiment.settings
        self._truth, self._evaluator = truth, evaluator
        is_behind = experiment.model_info.is_trained and not truth.public_weights
        usual = usual_lr_factor(settings.train.optimiser, settings.train.first_lr, is_behind=is_behind)
        # A rate that was chosen for the attack must spoil neither this thief nor its baseline.
        self._lr_factors = list(dict.fromkeys([settings.attack.lr_factor or 1, usual]))
        self._compute = Compute.choose(settings.train.device, settings.train.precision)
        self._seed = derive_seed(settings.seed, "floor")
        self._halves = [self._half(client_half, is_defended=True)]
        if layers_of(self._halves[0]):
            self._halves.append(self._half(client_half, is_defended=False))

    def best_answers(self) -> Labels:
        """Of the surrogate that the evaluator had last, as it is or with its batch norm adapted."""
        fitting = self._halves[:1] if self._truth.spec.expanded_shape else self._halves
        answers = [self._answers(half, self._evaluator.surrogate) for half in fitting]
        for half in fitting:
            with self._compute.seeded(self._seed), suppress(DivergedError):
                if (adapted := self._evaluator.adapted_surrogate(half)) is not None:
                    answers.append(self._answers(half, adapted))
        return max(answers, key=self.score)

    def score(self, answers: Labels) -> float:
        return score_relabelled(answers, self._truth.data.test.labels).balanced_accuracy

    def read_client_half(self) -> dict[str, float]:
        """If a defence's last layer can classify what it sends, every client has the whole model."""
        layers = [*layers_of(half := self._halves[0])]
        classify = getattr(layers[-1], "classify", None) if layers else None
        return {CLIENT_HALF: self._score(half, classify)} if classify else {}

    def use_own_samples(self) -> OwnSamples:
        with self._compute.seeded(self._seed):
            models = [(half, self._train_me(half, it)) for half in self._halves for it in self._lr_factors]
            means = {
                TRAIN_ME: max(self._score(*model) for model in models),
                LOCAL_HEAD: max(map(self._linear_head, self._halves)),
                ALONE: self._alone(),
            }
        return OwnSamples(snapshot(models[0][1]), means)

    def _alone(self) -> float:
        """By the same two means, on the images themselves."""
        scores = [self._linear_head(nn.Identity())]
        for lr_factor in self._lr_factors:
            with suppress(DivergedError):
                scores.append(
                    self._score(nn.Identity(), train_alone(self._knowledge(lr_factor), self._settings.attack))
                )
        return max(scores)

    def _train_me(self, half: nn.Module, lr_factor: float) -> nn.Module:
        knowledge, is_defended = self._knowledge(lr_factor), half is self._halves[0]
        attack = TrainMe(
            self._settings.attack, knowledge if is_defended else replace(knowledge, spec=knowledge.spec.undefended())
        )
        attack.finish(half)
        surrogate = attack.surrogate()
        assert surrogate is not None
        return surrogate.eval()

    def _linear_head(self, half: nn.Module) -> float:
        return self._score(half, fit_linear_head(self._knowledge(), half))

    def _score(self, half: nn.Module, head: Callable[[Tensor], Tensor]) -> float:
        return self.score(self._answers(half, head))

    def _answers(self, half: nn.Module, head: Callable[[Tensor], Tensor]) -> Labels:
        with self._compute.seeded(self._truth.scoring_seed):
            return self._evaluator.predict(half, [head])[0]

    def _half(self, state: State, *, is_defended: bool) -> nn.Module:
        spec = self._truth.spec
        half = defended_half(spec, client_defences(self._truth.defence, spec), self._compute).eval()
        half.load_state_dict(state)
        layers_of(half).is_on = is_defended
        return half

    def _knowledge(self, lr_factor: float = 1) -> AttackerKnowledge:
        truth, compute, seed = self._truth, self._compute, self._seed
        augmentation = Augmentation.of(self._settings.data)
        samples = BatchStream(truth.shards.floor, truth.statistics, augmentation, compute, seed, evened=True)
        return AttackerKnowledge(
            truth.spec, truth.train, samples, None, 0, compute, seed, truth.public_weights, lr_factor
        )
