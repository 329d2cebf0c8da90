"""Training a surrogate to give the server's replies."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cosine_similarity, cross_entropy, hardsigmoid
from torch.optim import AdamW
from torch.overrides import TorchFunctionMode

from splitrange.checkpoint import StateDict
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.optimisers import load_optimiser, take_step

_LARGEST_NORM = 5
# Replies to rows that the server is sure of are tiny, and their direction still counts.
_SHORTEST_REPLY = 1e-12


class _PlainHardSigmoid(TorchFunctionMode):
    """Torch's own, which MobileNetV3 uses, has no second derivative."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (args[0] / 6 + 0.5).clamp(0, 1) if func is hardsigmoid else func(*args, **(kwargs or {}))


class GradientMatcher:
    def __init__(self, knowledge: AttackerKnowledge) -> None:
        self._compute = knowledge.compute
        self._gates = nullcontext() if knowledge.spec.is_built_in else _PlainHardSigmoid()
        self.surrogate = knowledge.new_server_half()
        for layer in self.surrogate.modules():
            if isinstance(layer, nn.Dropout):  # the server's is noise in every reply, and a second draw adds more
                layer.p = 0
        self._optimiser = AdamW(self.surrogate.parameters(), weight_decay=0.05, fused=True)

    def step(
        self, activation: Tensor, labels: Tensor, reply: Tensor | None, label_weights: Tensor | float, lr: float
    ) -> None:
        """On 1 − cosine between each row's reply and the surrogate's own, plus each row's weighted cross-entropy."""
        activation = activation.detach().requires_grad_()
        # Only the plain kernel of attention has a second derivative.
        with self._compute.autocast(), sdpa_kernel(SDPBackend.MATH), self._gates:
            losses = cross_entropy(self.surrogate(activation).float(), labels, reduction="none")
        loss = (label_weights * losses).mean()
        if reply is not None:
            (own,) = torch.autograd.grad(losses.mean(), activation, create_graph=True)
            cosines = cosine_similarity(own.float().flatten(1), reply.float().flatten(1), eps=_SHORTEST_REPLY)
            loss = loss + 1 - cosines.mean()
        loss.backward(inputs=list(self.surrogate.parameters()))
        nn.utils.clip_grad_norm_(self.surrogate.parameters(), _LARGEST_NORM)
        take_step(self._optimiser, lr)

    def state_dict(self) -> StateDict:
        return {"surrogate": self.surrogate.state_dict(), "optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: StateDict) -> None:
        self.surrogate.load_state_dict(state["surrogate"])
        load_optimiser(self._optimiser, state["optimiser"])
