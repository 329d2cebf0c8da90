"""Local heads: a client trains its half on a private classifier, so that the split server need not reply."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence, Step
from splitrange.optimisers import class_weights, optimiser_for
from splitrange.settings.schema import TrainSettings

# Heads that start small are soon shaped by the data alone, so that the clients pull their halves the same way.
_START_SCALE = 0.1


class LocalHead(ClientDefence):
    """The head is no part of the client half, so it is in no update."""

    needs = CLIENT_DEFENCES["local-heads"].needs
    _head: nn.Linear | None = None

    def loss(self, step: Step, activation: Tensor) -> Tensor:
        features = activation.float().flatten(1)
        if self._head is None:
            self._head = nn.Linear(features.shape[1], self.spec.classes, device=features.device)
            with torch.no_grad():
                for parameter in self._head.parameters():
                    parameter.mul_(_START_SCALE)
            self._optimiser = optimiser_for(self._head, TrainSettings(optimiser=step.train.optimiser))
        weights = class_weights(step.train, features.device)
        return cross_entropy(self._head(features), step.labels, weights, label_smoothing=self.options.head_smoothing)

    def on_gradients(self, step: Step) -> None:
        self._optimiser.lr = step.lr
        self._optimiser.step_and_clear()
