"""Train-ME: real samples behind the final client half, and no use of any reply."""

from torch import Tensor

from splitrange.catalogue import ATTACKS
from splitrange.data.batches import Batch
from splitrange.extraction.offline import OfflineAttack
from splitrange.settings.attack_options import OfflineOptions


class TrainMe(OfflineAttack):
    needs = ATTACKS["train-me"].needs
    Options = OfflineOptions
    options: OfflineOptions

    def next_training_batch(self) -> Batch:
        assert self.knowledge.samples is not None
        return self.knowledge.samples.draw(self.knowledge.train.batch_size)

    def next_query(self) -> Batch:
        """In a round, it is an honest client."""
        return self.next_training_batch()

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            activation.backward(gradient)
