"""EMGAN's generators, with a surrogate that learns from the replies themselves."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack, hold_still
from splitrange.extraction.matcher import GradientMatcher
from splitrange.extraction.queries import QuerySource
from splitrange.seeds import derive_seed
from splitrange.settings.attack_options import EmganPlusOptions
from splitrange.training.behaviour import Turn

# How the share of decoys moves on a withheld reply and on a sent one. They balance at one withheld in a hundred.
_RAISE, _EASE, _MOST_DECOYS = 0.04, 0.0004, 0.5
# The surrogate's learning rate holds, and falls over this last share of the steps.
_FALLING_SHARE, _LAST_LR_SHARE = 0.4, 0.02
# Before this, the server has not had the time to set the generators' images apart.
_EARLIEST_RENEWAL = 200


class EmganPlus(ExtractionAttack):
    """Decoys are rows sent under a wrong label. Their replies are large and telling, and they lift the loss."""

    Options = EmganPlusOptions
    options: EmganPlusOptions

    def __init__(self, options: EmganPlusOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._source = QuerySource(options, knowledge)
        self._matcher = GradientMatcher(knowledge)
        self._decoy_share = options.decoys
        self._renewal = max(_EARLIEST_RENEWAL, round(options.renew_at * knowledge.steps))
        self._steps = self._matched_steps = 0

    def begin_round(self, turn: Turn) -> None:
        self._turn = turn
        hold_still(turn.client_half)

    def next_query(self) -> Batch:
        if self._steps == self._renewal:
            self._renew_generators()
        images, self._meant = self._source.draw()
        count, classes = len(images), self.knowledge.spec.classes
        self._is_decoy = torch.randperm(count).to(images.device) < int(self._decoy_share * count + 0.5)
        return Batch(images, (self._meant + self._is_decoy * torch.randint_like(self._meant, 1, classes)) % classes)

    def _renew_generators(self) -> None:
        """The server has learned the old ones' images, so its replies to them say ever less about real ones."""
        renewed = replace(self.knowledge, seed=derive_seed(self.knowledge.seed, "renewal"))
        self._source = QuerySource(self.options, renewed)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        change = _RAISE if gradient is None else -_EASE
        self._decoy_share = max(self.options.decoys, min(self._decoy_share + change, _MOST_DECOYS))
        if self._turn.number >= self.options.surrogate_start_round:
            left = 1 - self._steps / self.knowledge.steps
            lr = self.options.matching_lr * min(1, left / _FALLING_SHARE + _LAST_LR_SHARE)
            self._matcher.step(activation, query.labels, gradient, self.options.label_weight * ~self._is_decoy, lr)
            self._matched_steps += 1
        self._steps += 1
        if gradient is not None:
            self._teach_generator(activation, gradient)

    def _teach_generator(self, activation: Tensor, gradient: Tensor, penalty: Tensor | float = 0) -> None:
        if self.options.generators:
            ((activation * gradient).flatten(1).sum(1) * ~self._is_decoy).sum().add(penalty).backward()
            self._source.step()

    def surrogate(self) -> nn.Module | None:
        return self._matcher.surrogate if self._matched_steps else None

    def preview(self, rows: int, classes: int) -> Tensor | None:
        return self._source.preview(rows, classes)

    def state_dict(self) -> StateDict:
        return {
            "source": self._source.state_dict(),
            "matcher": self._matcher.state_dict(),
            "decoy_share": self._decoy_share,
            "steps": self._steps,
            "matched_steps": self._matched_steps,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._decoy_share, self._steps, self._matched_steps = (
            state["decoy_share"],
            state["steps"],
            state["matched_steps"],
        )
        if self._steps > self._renewal:
            self._renew_generators()
        self._source.load_state_dict(state["source"])
        self._matcher.load_state_dict(state["matcher"])
