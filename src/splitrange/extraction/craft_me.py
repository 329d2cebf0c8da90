"""Craft-ME: noise, moved by the replies until the server gives it its label."""

import torch
from torch import Tensor
from torch.optim import Adam

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.offline import Memory, OfflineAttack
from splitrange.optimisers import load_optimiser, take_step
from splitrange.settings.attack_options import CraftMeOptions


class CraftMe(OfflineAttack):
    Options = CraftMeOptions
    options: CraftMeOptions

    def __init__(self, options: CraftMeOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        spec = knowledge.spec
        self._shape = (knowledge.train.batch_size, spec.channels, spec.size, spec.size)
        self._memory = Memory(options.craft_batches, spec.channels * spec.size**2, knowledge)
        self._steps = 0

    def next_query(self) -> Batch:
        if self._steps % self.options.craft_steps == 0:
            move = self.knowledge.compute.move
            images = move(self.options.craft_noise * torch.randn(self._shape))
            self._craft(images, move(torch.randint(self.knowledge.spec.classes, self._shape[:1])))
        return self._crafting

    def _craft(self, images: Tensor, labels: Tensor) -> None:
        self._crafting = Batch(images.requires_grad_(), labels)
        self._optimiser = Adam([images], self.options.craft_lr, foreach=False)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            activation.backward(gradient)
            take_step(self._optimiser)
        self._steps += 1
        if self._steps % self.options.craft_steps == 0:
            self._memory.kept.append(query)

    def next_training_batch(self) -> Batch:
        return Batch(*self._memory.draw()) if self._memory.kept else self._crafting

    def state_dict(self) -> StateDict:
        crafting = {"crafting": tuple(self._crafting), "optimiser": self._optimiser.state_dict()} if self._steps else {}
        return {"memory": self._memory.state_dict(), "steps": self._steps} | crafting

    def load_state_dict(self, state: StateDict) -> None:
        self._memory.load_state_dict(state["memory"])
        self._steps = state["steps"]
        if self._steps:
            self._craft(*state["crafting"])
            load_optimiser(self._optimiser, state["optimiser"])
