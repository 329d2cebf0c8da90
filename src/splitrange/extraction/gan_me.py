"""GAN-ME: one generator learns from the replies, and afterwards the surrogate learns from the generator."""

from torch import Tensor

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.mixer import unmixed
from splitrange.extraction.offline import OfflineAttack
from splitrange.extraction.pool import GeneratorPool
from splitrange.extraction.queries import generated_query
from splitrange.settings.attack_options import GanMeOptions


class GanMe(OfflineAttack):
    Options = GanMeOptions
    options: GanMeOptions

    def __init__(self, options: GanMeOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._pool = GeneratorPool(options, knowledge, 1, options.gan_lr)

    def next_query(self) -> Batch:
        return generated_query(self._pool, unmixed, self.knowledge.train.batch_size)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            activation.backward(gradient)
        self._pool.step()

    def next_training_batch(self) -> Batch:
        return self.next_query()

    def preview(self, rows: int, classes: int) -> Tensor:
        return self._pool.preview(rows, classes)

    def state_dict(self) -> StateDict:
        return {"pool": self._pool.state_dict()}

    def load_state_dict(self, state: StateDict) -> None:
        self._pool.load_state_dict(state["pool"])
