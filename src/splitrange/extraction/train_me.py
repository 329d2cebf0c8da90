"""Train-ME: real samples behind the final client half, and no use of any reply."""

from torch import Tensor

from splitrange.catalogue import ATTACKS
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.offline import OfflineAttack
from splitrange.settings.attack_options import OfflineOptions, OnlineTrainMeOptions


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


class OnlineTrainMe(TrainMe):
    """As in the EMGAN authors' code, it trains with the others, so that the client half has learned from its images."""

    needs = ATTACKS["train-me-online"].needs
    Options = OnlineTrainMeOptions

    def __init__(self, options: OnlineTrainMeOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options.model_copy(update={"offline_steps": options.train_me_steps}), knowledge)
