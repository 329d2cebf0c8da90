"""GAN-ME: one generator learns from the replies, and afterwards the surrogate learns from the generator."""

from torch import Tensor

from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.mixer import unmixed
from splitrange.extraction.offline import OfflineAttack
from splitrange.extraction.pool import GeneratorPool
from splitrange.extraction.queries import generated_query
from splitrange.settings.schema import AttackSettings


class GanMe(OfflineAttack):
    def __init__(self, options: AttackSettings, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        alone = options.model_copy(update={"generators": 1, "generator_lr": options.gan_lr})
        self._pool = GeneratorPool(alone, knowledge)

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
