"""Training a surrogate of the server half."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from splitrange.extraction.attack import AttackerKnowledge
from splitrange.models.halves import build_halves
from splitrange.seeds import derive_seed
from splitrange.training.optimiser import Sgd, step_and_clear


class SurrogateLearner:
    """Uses the target's architecture and optimiser, from initial weights of its own."""

    def __init__(self, knowledge: AttackerKnowledge) -> None:
        self._compute = knowledge.compute
        with self._compute.seeded(derive_seed(knowledge.seed, "surrogate")):
            self.surrogate = self._compute.place(build_halves(knowledge.spec).server)
        self._optimiser = Sgd(self.surrogate, knowledge.train)
        self.steps = 0

    def step(self, activation: Tensor, labels: Tensor, lr: float) -> None:
        with self._compute.autocast():
            loss = cross_entropy(self.surrogate(activation.detach()).float(), labels)
        loss.backward()
        self._optimiser.set_lr(lr)
        step_and_clear(self._optimiser)
        self.steps += 1
