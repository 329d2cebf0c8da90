"""Local heads: a client trains its half on a private classifier, so that the split server need not reply."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.checkpoint import StateDict
from splitrange.defences.client import ClientDefence, Step
from splitrange.optimisers import class_weights, load_optimiser, optimiser_for, take_step
from splitrange.settings.defence_options import LocalHeadOptions
from splitrange.settings.schema import TrainSettings

# Heads that start small are soon shaped by the data alone, so that the clients pull their halves the same way.
_START_SCALE = 0.1


class LocalHead(ClientDefence):
    """The head is no part of the client half, so it is in no update."""

    needs = CLIENT_DEFENCES["local-heads"].needs
    Options = LocalHeadOptions
    options: LocalHeadOptions

    _head: nn.Linear | None = None

    def loss(self, step: Step, activation: Tensor) -> Tensor:
        features = activation.float().flatten(1)
        if self._head is None:
            head = nn.Linear(features.shape[1], self.spec.classes, device=features.device)
            with torch.no_grad():
                for parameter in head.parameters():
                    parameter.mul_(_START_SCALE)
            self._adopt(head, step.train.optimiser)
        assert self._head is not None
        weights = class_weights(step.train, features.device)
        return cross_entropy(self._head(features), step.labels, weights, label_smoothing=self.options.head_smoothing)

    def on_gradients(self, step: Step) -> None:
        take_step(self._optimiser, step.lr)

    def state_dict(self) -> StateDict:
        if self._head is None:
            return {"head": None}
        return {"head": self._head.state_dict(), "optimiser": self._optimiser.state_dict(), "rule": self._rule}

    def load_state_dict(self, state: StateDict) -> None:
        if state["head"]:
            head = nn.Linear(state["head"]["weight"].shape[1], self.spec.classes)
            head.load_state_dict(state["head"], assign=True)
            self._adopt(head, state["rule"])
            load_optimiser(self._optimiser, state["optimiser"])

    def _adopt(self, head: nn.Linear, rule: str) -> None:
        """`rule` is the run's `train.optimiser`."""
        self._head, self._rule = head, rule
        self._optimiser = optimiser_for(head, TrainSettings(optimiser=rule))
