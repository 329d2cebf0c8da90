"""What four of the baselines share: their surrogate learns after the run, behind the final client half."""

from abc import abstractmethod
from collections import deque

from torch import Tensor, nn

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.extraction.learner import SurrogateLearner, falling
from splitrange.seeds import random_stream
from splitrange.settings.attack_options import OfflineOptions

_MOST_KEPT_VALUES = 2**28


class OfflineAttack(ExtractionAttack):
    options: OfflineOptions

    def __init__(self, options: OfflineOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._learner = SurrogateLearner(knowledge)

    @abstractmethod
    def next_training_batch(self) -> Batch:
        """A batch for the surrogate to learn from."""

    def finish(self, client_half: nn.Module) -> None:
        lr = self.options.offline_lr_share * self.knowledge.train.first_lr
        self._learner.fit(client_half, self.next_training_batch, falling(lr, self.options.offline_steps))

    def surrogate(self) -> nn.Module | None:
        return self._learner.surrogate

    def state_dict(self) -> StateDict:
        """The surrogate learns only after the last checkpoint."""
        return {}


class Memory:
    """The latest batches. Older ones fit a target that has since moved on."""

    def __init__(self, batches: int, values_a_row: int, knowledge: AttackerKnowledge) -> None:
        room = _MOST_KEPT_VALUES // (values_a_row * knowledge.train.batch_size)
        self.kept: deque[tuple[Tensor, ...]] = deque(maxlen=max(1, min(batches, room)))
        self._random = random_stream(knowledge.seed, "memory")

    def draw(self) -> tuple[Tensor, ...]:
        return self.kept[self._random.integers(len(self.kept))]

    def state_dict(self) -> StateDict:
        return {"kept": [*map(tuple, self.kept)], "random": self._random.bit_generator.state}

    def load_state_dict(self, state: StateDict) -> None:
        self.kept.extend(state["kept"])
        self._random.bit_generator.state = state["random"]
