"""EMGAN's queries, with a surrogate that learns from the replies themselves."""

import torch
from torch import Tensor, nn

from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.extraction.matcher import GradientMatcher
from splitrange.extraction.queries import QuerySource
from splitrange.settings.attack_options import EmganPlusOptions
from splitrange.training.behaviour import Turn

# Shares of a batch. In the long run one reply in 1 + _RAISE / _EASE is withheld.
_RAISE, _EASE, _MOST_DECOYS = 0.04, 0.0004, 0.5


class EmganPlus(ExtractionAttack):
    options: EmganPlusOptions

    def __init__(self, options: EmganPlusOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._source = QuerySource(options, knowledge)
        self._matcher = GradientMatcher(knowledge)
        self._decoy_share = options.decoys
        self._steps = 0

    def begin_round(self, turn: Turn) -> None:
        self._turn = turn

    def next_query(self) -> Batch:
        images, labels = self._source.draw()
        classes = self.knowledge.spec.classes
        self._is_decoy = torch.randperm(len(labels)).to(labels.device) < round(self._decoy_share * len(labels))
        return Batch(images, (labels + self._is_decoy * torch.randint_like(labels, 1, classes)) % classes)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        change = _RAISE if gradient is None else -_EASE
        self._decoy_share = max(self.options.decoys, min(self._decoy_share + change, _MOST_DECOYS))
        lr = self.options.matching_lr * min(1, 2.5 * (1 - self._steps / self.knowledge.steps) + 0.02)
        self._matcher.step(activation, query.labels, gradient, self.options.label_weight * ~self._is_decoy, lr)
        self._steps += 1
        if gradient is not None:
            activation.backward(gradient * ~self._is_decoy.view(-1, *[1] * (gradient.dim() - 1)))
            self._source.step()

    def surrogate(self) -> nn.Module | None:
        return self._matcher.surrogate if self._steps else None

    def preview(self, rows: int, classes: int) -> Tensor | None:
        return self._source.preview(rows, classes)
