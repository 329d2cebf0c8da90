"""A module's forward and backward passes as CUDA graphs: to launch a small kernel costs more than to run it.

A replay runs the kernels of an ordinary pass, so it gives the same bits.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call

# A module that is called only a few times would not repay the capture.
PASSES_BEFORE_CAPTURE = 5


def mark_static(module: nn.Module) -> None:
    """A promise that its kernels depend only on its inputs' shapes, and that it reads no value back from the GPU."""
    vars(module)["is_static"] = True


def run_pass(module: nn.Module, *inputs: Tensor, buffers: dict[str, Tensor] | None = None) -> Tensor:
    """`module(*inputs)`, replayed where that is possible. `buffers` are read and updated in place of its own."""
    if is_replayable := inputs[0].is_cuda and torch.is_grad_enabled() and _is_replayable(module):
        weights = dict[str, Tensor](module.named_parameters())
        all_buffers = dict(module.named_buffers()) | (buffers or {})
        if graphs := _graphs_for(module, inputs, weights, all_buffers):
            return _Replay.apply(graphs, [*all_buffers.values()], *inputs, *weights.values())  # type: ignore[no-any-return]
    output: Tensor = module(*inputs) if buffers is None else functional_call(module, buffers, inputs)
    if is_replayable and output.requires_grad:
        # A replay takes its gradient in the output's memory layout, and another layout would round differently.
        output.register_hook(torch.empty_like(output).copy_)
    return output


class _Graphs:
    """Shares the module's weights. Everything else is copied in and out, so no caller holds memory of a graph's."""

    def __init__(
        self, module: nn.Module, inputs: Sequence[Tensor], weights: dict[str, Tensor], buffers: dict[str, Tensor]
    ) -> None:
        #: The pass whose backward half may still be asked for, and which another replay would overwrite.
        self.unfinished = WeakSet[Any]()
        self._inputs = [it.detach().clone().requires_grad_(it.requires_grad) for it in inputs]
        self._buffers = [it.clone() for it in buffers.values()]
        # New leaves: autograd would tie the module's own to the stream of their earlier passes.
        aliases = {name: it.detach().requires_grad_(it.requires_grad) for name, it in weights.items()}
        state = aliases | dict(zip(buffers, self._buffers, strict=True))
        leaves = [it for it in (*self._inputs, *aliases.values()) if it.requires_grad]

        def forward() -> Tensor:
            dtype, is_on = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
            with torch.autocast("cuda", dtype, is_on, cache_enabled=False):
                return functional_call(module, state, tuple(self._inputs))  # type: ignore[no-any-return]

        def backward(output: Tensor, reply: Tensor) -> tuple[Tensor, ...]:
            with torch.autocast("cuda", enabled=False):
                return torch.autograd.grad(output, leaves, reply, retain_graph=True)

        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        device = inputs[0].device
        with torch.cuda.device(device), torch.random.fork_rng([device]):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # libraries set themselves up for a stream, which a capture forbids
                self._reply = torch.zeros_like(output := forward())
                backward(output, self._reply)
            with torch.cuda.graph(self._forward, None, stream, "thread_local"):
                output = forward()
            with torch.cuda.graph(self._backward, self._forward.pool(), stream, "thread_local"):
                self._gradients = backward(output, self._reply)
        self._output = output.detach()

    def forward(self, tensors: Sequence[Tensor], buffers: list[Tensor]) -> Tensor:
        torch._foreach_copy_(self._inputs + self._buffers, [*tensors[: len(self._inputs)], *buffers])
        self._forward.replay()
        if buffers:  # through `.data`: batch norm's own update is not one that autograd sees either
            torch._foreach_copy_([it.data for it in buffers], self._buffers)
        return self._output.clone()

    def backward(self, reply: Tensor) -> list[Tensor]:
        self._reply.copy_(reply)
        self._backward.replay()
        gradients = [torch.empty_like(it) for it in self._gradients]
        torch._foreach_copy_(gradients, self._gradients)
        return gradients


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, buffers: list[Tensor], *tensors: Tensor) -> Tensor:
        ctx.graphs = graphs
        graphs.unfinished.add(ctx)
        return graphs.forward(tensors, buffers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, reply: Tensor) -> tuple[Tensor | None, ...]:
        gradients = iter(ctx.graphs.backward(reply))
        return tuple(next(gradients) if is_needed else None for is_needed in ctx.needs_input_grad)


@dataclass
class _History:
    passes: Counter[Hashable] = field(default_factory=Counter)
    graphs: dict[Hashable, _Graphs] = field(default_factory=dict)


# Beside the modules and not in them, as neither a copy nor a checkpoint can hold a graph.
_HISTORIES = WeakKeyDictionary[nn.Module, _History]()


def _is_replayable(module: nn.Module) -> bool:
    """A hook, such as a defence's, is Python that a replay would skip."""
    return getattr(module, "is_static", False) and not any(
        it._forward_hooks or it._forward_pre_hooks or it._backward_hooks or not it.training for it in module.modules()
    )


def _graphs_for(
    module: nn.Module, inputs: Sequence[Tensor], weights: dict[str, Tensor], buffers: dict[str, Tensor]
) -> _Graphs | None:
    if not weights or not all(it.requires_grad for it in weights.values()):
        return None
    kind = (
        torch.is_autocast_enabled("cuda"),
        *((it.shape, it.stride(), it.dtype, it.requires_grad) for it in inputs),
        *(it.data_ptr() for it in weights.values()),
    )
    history = _HISTORIES.setdefault(module, _History())
    history.passes[kind] += 1
    if history.passes[kind] == PASSES_BEFORE_CAPTURE + 1:
        history.graphs[kind] = _Graphs(module, inputs, weights, buffers)
    graphs = history.graphs.get(kind)
    return None if graphs is None or graphs.unfinished else graphs
