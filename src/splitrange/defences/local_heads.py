"""Local heads: a client trains its half on a private classifier, so that the split server need not reply."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence, Step
from splitrange.training.optimiser import step_and_clear


class LocalHead(ClientDefence):
    """The head is no part of the client half, so it is in no update."""

    needs = CLIENT_DEFENCES["local-heads"].needs
    _head: nn.Linear | None = None

    def loss(self, step: Step, activation: Tensor) -> Tensor:
        features = activation.float().flatten(1)
        if self._head is None:
            self._head = nn.Linear(features.shape[1], self.spec.classes, device=features.device)
            self._optimiser = torch.optim.SGD(self._head.parameters(), step.lr, momentum=0.9, weight_decay=5e-4)
            with torch.no_grad():
                for parameter in self._head.parameters():
                    parameter.mul_(self.options.head_start)
        self._optimiser.zero_grad()
        logits = self._head(dropout(features, self.options.head_dropout))
        return cross_entropy(logits, step.labels, label_smoothing=self.options.head_smoothing)

    def on_gradients(self, step: Step) -> None:
        self._optimiser.param_groups[0]["lr"] = step.lr * self.options.head_lr
        step_and_clear(self._optimiser)
