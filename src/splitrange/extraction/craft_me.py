"""Craft-ME: noise, moved by the replies until the server gives it its label."""

import torch
from torch import Tensor

from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.offline import Memory, OfflineAttack
from splitrange.optimisers import Adam
from splitrange.settings.attack_options import BaselineOptions


class CraftMe(OfflineAttack):
    def __init__(self, options: BaselineOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        spec = knowledge.spec
        self._shape = (knowledge.train.batch_size, spec.channels, spec.size, spec.size)
        self._memory = Memory[Batch](options.craft_batches, spec.channels * spec.size**2, knowledge)
        self._steps = 0

    def next_query(self) -> Batch:
        if self._steps % self.options.craft_steps == 0:
            move = self.knowledge.compute.move
            images = move(self.options.craft_noise * torch.randn(self._shape)).requires_grad_()
            self._crafting = Batch(images, move(torch.randint(self.knowledge.spec.classes, self._shape[:1])))
            self._optimiser = Adam([images], self.options.craft_lr, fused=False)
        return self._crafting

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            activation.backward(gradient)
            self._optimiser.step_and_clear()
        self._steps += 1
        if self._steps % self.options.craft_steps == 0:
            self._memory.kept.append(query)

    def next_training_batch(self) -> Batch:
        return self._memory.draw() if self._memory.kept else self._crafting
