"""SoftTrain-ME: Train-ME on soft labels, read from how alike a sample's replies are under each label."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, one_hot

from splitrange.catalogue import ATTACKS
from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.train_me import TrainMe
from splitrange.settings.attack_options import SoftTrainMeOptions


class SoftTrainMe(TrainMe):
    """It trains honestly until its last steps, since wrong labels spoil the target that it wants to copy.

    In those it sends each batch of its samples once under the true labels, and then under each of the others.
    """

    needs = ATTACKS["softtrain-me"].needs
    Options = SoftTrainMeOptions
    options: SoftTrainMeOptions

    def __init__(self, options: SoftTrainMeOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        assert knowledge.samples is not None
        self._samples, self._classes = knowledge.samples, knowledge.spec.classes
        asking_steps = math.ceil(len(self._samples) / knowledge.train.batch_size) * self._classes
        self._asked = min(0, asking_steps - knowledge.steps)
        self._cosines = torch.zeros(len(self._samples), self._classes, device=knowledge.compute.device)
        self._true_reply: Tensor | None = None

    def next_query(self) -> Batch:
        if self._asked < 0:
            return self._samples.draw(self.knowledge.train.batch_size)
        turn, shift = divmod(self._asked, self._classes)
        size = self.knowledge.train.batch_size
        self._places = (turn * size + torch.arange(size)) % len(self._samples)
        images, labels = self._samples.at(self._places, augmented=False)
        return Batch(images, (labels + shift) % self._classes)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if self._asked < 0:
            super().learn(query, activation, gradient)
        elif self._asked % self._classes == 0:
            self._true_reply = gradient
        elif gradient is not None and self._true_reply is not None:
            cosines = cosine_similarity(gradient.float().flatten(1), self._true_reply.float().flatten(1), eps=1e-12)
            distinct = slice(len(self._samples))  # a short shard fills the batch with repeats
            self._cosines[self._places[distinct], query.labels[distinct]] = cosines[distinct]
        self._asked += 1

    def next_training_batch(self) -> Batch:
        """A reply points from the label to the server's rival for it, so a rival's own reply points the other way."""
        places = self._samples.draw_places(self.knowledge.train.batch_size)
        images, labels = self._samples.at(places)
        true = one_hot(labels, self._classes)
        rivals = (1 - self._cosines[places]).clamp(min=1e-6) * (1 - true)
        share = self.options.soft_true_share
        return Batch(images, share * true + (1 - share) * rivals / rivals.sum(1, keepdim=True))

    def state_dict(self) -> StateDict:
        return {"asked": self._asked, "cosines": self._cosines, "true_reply": self._true_reply}

    def load_state_dict(self, state: StateDict) -> None:
        self._asked, self._cosines, self._true_reply = state["asked"], state["cosines"], state["true_reply"]
