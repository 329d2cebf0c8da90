"""EMGAN (Li et al., AAAI 2024): an early learner, MultiGAN and ProperMix."""

from torch import Tensor, nn

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.extraction.learner import SurrogateLearner
from splitrange.extraction.queries import QuerySource
from splitrange.settings.attack_options import EmganOptions
from splitrange.training.behaviour import Turn


class Emgan(ExtractionAttack):
    """Trains generators on the server's replies, and a surrogate on what they generate."""

    Options = EmganOptions
    options: EmganOptions

    def __init__(self, options: EmganOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._source = QuerySource(options, knowledge)
        self._learner = SurrogateLearner(knowledge)
        self._postponed_lrs: list[float] = []

    def begin_round(self, turn: Turn) -> None:
        self._turn = turn

    def next_query(self) -> Batch:
        return self._source.draw()

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if not self.options.early_learner:
            self._postponed_lrs.append(self._surrogate_lr())
        elif self._turn.number >= self.options.surrogate_start_round:
            self._learner.step(activation, query.labels, self._surrogate_lr())
        if gradient is not None:
            activation.backward(gradient)
        self._source.step()

    def _surrogate_lr(self) -> float:
        """It does not wait through the target's idle rounds, and may skip its later drops."""
        train, drops = self.knowledge.train, self.options.surrogate_drops
        return max(self._turn.lr or train.first_lr, train.first_lr * train.lr_drop_factor**drops if drops else 0)

    def finish(self, client_half: nn.Module) -> None:
        """Without the early learner, the surrogate now takes the steps that it missed, at the rates that they had."""
        self._learner.fit(client_half, self.next_query, iter(self._postponed_lrs))

    def surrogate(self) -> nn.Module | None:
        return self._learner.surrogate

    def preview(self, rows: int, classes: int) -> Tensor | None:
        return self._source.preview(rows, classes)

    def state_dict(self) -> StateDict:
        return {
            "source": self._source.state_dict(),
            "learner": self._learner.state_dict(),
            "postponed_lrs": self._postponed_lrs,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._source.load_state_dict(state["source"])
        self._learner.load_state_dict(state["learner"])
        self._postponed_lrs = state["postponed_lrs"]
