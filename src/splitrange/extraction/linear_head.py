"""Reading a server half that is one linear layer straight from the replies."""

import torch
from torch import Tensor, nn

from splitrange.catalogue import ATTACKS
from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.models.halves import activation_shape
from splitrange.optimisers import class_weights
from splitrange.settings.section import Section


class LinearHead(ExtractionAttack):
    """The reply to label y is (Wᵀp − W[y]) / batch, where p is the server's probabilities for the activation.

    One activation under each label thus gives W, but for a shift that all rows share and no prediction sees. The
    shifted rows cancel when weighted by p, which gives p. The activation is zero, so log p is the bias, and the
    server's weights get no gradient from it. It asks in every step, because the head keeps learning.
    """

    needs = ATTACKS["linear-head"].needs
    Options = Section

    def __init__(self, options: Section, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._surrogate = knowledge.new_server_half()
        (self._head,) = (layer for layer in self._surrogate.modules() if isinstance(layer, nn.Linear))
        self._weights = torch.zeros_like(self._head.weight, requires_grad=False)
        self._zeros = knowledge.compute.move(torch.zeros(knowledge.train.batch_size, *activation_shape(knowledge.spec)))
        weights = class_weights(knowledge.train, knowledge.compute.device)
        self._class_weights = self._weights.new_ones(knowledge.spec.classes) if weights is None else weights
        self._steps = 0

    def next_query(self) -> Batch:
        size = len(self._zeros)
        labels = (self._steps * size + torch.arange(size, device=self._zeros.device)) % self.knowledge.spec.classes
        self._steps += 1
        return Batch(self._zeros, labels)

    def activate(self, query: Batch, client_half: nn.Module) -> Tensor:
        return self._zeros

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            weights = self._class_weights[query.labels, None]
            # Average pooling spreads each feature's gradient over its positions.
            rows = -weights.sum() / weights * gradient.float().reshape(len(gradient), self._head.in_features, -1).sum(2)
            distinct = slice(self.knowledge.spec.classes)
            self._weights[query.labels[distinct]] = rows[distinct]

    @torch.no_grad()
    def surrogate(self) -> nn.Module | None:
        if not self._steps:
            return None
        self._head.weight.copy_(self._weights)
        self._head.bias.copy_(_probabilities(self._weights).log())
        return self._surrogate

    def state_dict(self) -> StateDict:
        return {"weights": self._weights, "steps": self._steps}

    def load_state_dict(self, state: StateDict) -> None:
        self._weights, self._steps = state["weights"], state["steps"]


def _probabilities(weights: Tensor) -> Tensor:
    """The p with pᵀ·weights = 0 that adds up to 1. With more classes than features, the one nearest to uniform."""
    rows = weights.cpu().double()
    centred, uniform = rows - rows.mean(0), 1 / len(rows)
    correction = torch.linalg.lstsq(centred.T, -rows.mean(0)[:, None], rcond=1e-6, driver="gelsd").solution
    return (uniform + correction.flatten()).clamp(min=uniform / 1000)  # type: ignore[no-any-return]
