"""A replica of any half that autograd can differentiate twice. It is slower, as it takes one batch at a time."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from splitrange.inversion.layers import with_soft_gates
from splitrange.inversion.replica import Candidate
from splitrange.training.probe import set_probe_modes


class GeneralReplica:
    """Takes and gives what `Replica` does."""

    def __init__(self, half: nn.Module, frozen_batch_norm: bool, contributors: int = 1) -> None:
        self._contributors = contributors
        self._half = copy.deepcopy(half)
        self._gates = with_soft_gates(self._half)
        set_probe_modes(self._half, frozen_batch_norm)
        self._statistics: dict[str, list[Tensor]] = defaultdict(list)
        for name, layer in self._half.named_modules():
            if isinstance(layer, nn.BatchNorm2d) and layer.training:
                layer.register_forward_pre_hook(partial(self._record, name))

    def soften_gates(self, softness: float) -> None:
        for gate in self._gates:
            gate.softness = softness

    def run(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> Candidate:
        updates, own = images.shape[1], dict(self._half.named_parameters())
        # Each update has the weights as leaves of its own, so one backward pass keeps their gradients apart.
        copies = [{name: it.detach().requires_grad_() for name, it in own.items()} for _ in range(updates)]
        self._statistics.clear()
        outputs = [self._outputs(weights, batch) for weights, batch in zip(copies, images.unbind(1), strict=True)]
        leaves = [it for weights in copies for it in weights.values()]
        gradients = torch.autograd.grad(
            loss(torch.stack(outputs, 1)), leaves, create_graph=True, materialize_grads=True
        )
        trains = [it.requires_grad for it in own.values()] * updates
        flat = torch.cat([it.flatten() * is_trained for it, is_trained in zip(gradients, trains, strict=True)])
        statistics = {
            name: torch.stack(it).unflatten(0, (updates, -1)).mean(1) for name, it in self._statistics.items()
        }
        return Candidate(flat.view(updates, -1), statistics)

    def _outputs(self, weights: dict[str, Tensor], batch: Tensor) -> Tensor:
        each = batch.unflatten(0, (-1, self._contributors)).unbind(1)
        return torch.stack([functional_call(self._half, weights, it.clone()) for it in each], 1).flatten(0, 1)

    def _record(self, name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        self._statistics[f"{name}.running_mean"].append(inputs[0].mean((0, 2, 3)))
        self._statistics[f"{name}.running_var"].append(inputs[0].var((0, 2, 3)))
