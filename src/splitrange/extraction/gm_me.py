"""GM-ME: auxiliary images under every label, and a surrogate that learns to give the same replies."""

import math

import torch
from torch import Tensor, nn

from splitrange.catalogue import ATTACKS
from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack, hold_still
from splitrange.extraction.learner import falling
from splitrange.extraction.matcher import GradientMatcher
from splitrange.extraction.offline import Memory
from splitrange.models.halves import activation_shape
from splitrange.settings.attack_options import GmMeOptions
from splitrange.training.behaviour import Turn


class GmMe(ExtractionAttack):
    """A batch of images stays for as many steps as there are classes, and each row's label moves on by one."""

    needs = ATTACKS["gm-me"].needs
    Options = GmMeOptions
    options: GmMeOptions

    def __init__(self, options: GmMeOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        values = 2 * math.prod(activation_shape(knowledge.spec))
        self._memory = Memory(knowledge.steps, values, knowledge)
        self._matcher: GradientMatcher | None = None
        self._images, self._steps = torch.empty(0), 0

    def begin_round(self, turn: Turn) -> None:
        hold_still(turn.client_half)

    def next_query(self) -> Batch:
        assert self.knowledge.auxiliary is not None
        size, classes = self.knowledge.train.batch_size, self.knowledge.spec.classes
        if self._steps % classes == 0:
            self._images = self.knowledge.auxiliary.draw(size).images
        self._steps += 1
        return Batch(self._images, (torch.arange(size, device=self._images.device) + self._steps) % classes)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._memory.kept.append((activation.detach(), query.labels, gradient))

    def finish(self, client_half: nn.Module) -> None:
        """With no reply to match, the surrogate stays as it was drawn."""
        self._matcher = GradientMatcher(self.knowledge)
        for lr in falling(self.options.matching_lr, self.options.gm_offline_steps) if self._memory.kept else ():
            activation, labels, reply = self._memory.draw()
            self._matcher.step(activation, labels, reply, label_weights=0, lr=lr)

    def surrogate(self) -> nn.Module | None:
        return self._matcher.surrogate if self._matcher else None

    def state_dict(self) -> StateDict:
        return {"memory": self._memory.state_dict(), "images": self._images, "steps": self._steps}

    def load_state_dict(self, state: StateDict) -> None:
        self._memory.load_state_dict(state["memory"])
        self._images, self._steps = state["images"], state["steps"]
