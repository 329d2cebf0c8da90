"""Cutting any module in two, through `torch.fx`.

Only the modules that hold the cut are traced. All others run their own code, whatever it does.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from splitrange.models.outputs import drop_unused, is_adapted

_PREFIX = "model."


class UncuttableError(Exception):
    """Its message is the reason."""


class _Entry(nn.Module):
    """Leaves a model's optional arguments at their defaults."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model(images)


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, holder: str) -> None:
        super().__init__()
        self._holder = f"{_PREFIX}{holder}."

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self._holder.startswith(f"{module_qualified_name}.")

    def to_bool(self, obj: fx.Proxy) -> bool:
        """Models ask whether their input has their weights' type, so as to convert it. Here it always has."""
        are_types = all(getattr(it, "args", ())[1:] == ("dtype",) for it in obj.node.args)
        if are_types and obj.node.target in (operator.eq, operator.ne):
            return obj.node.target is operator.eq
        return bool(super().to_bool(obj))


class Trace:
    """Of a model, with `holder` and the modules round it opened. Training and evaluation can take other paths."""

    def __init__(self, model: nn.Module, holder: str) -> None:
        self._entry = _Entry(model)
        try:
            self._graphs = [_Tracer(holder).trace(self._entry.train(is_training)) for is_training in (False, True)]
        except Exception as error:
            raise UncuttableError(f"torch.fx cannot follow {holder or 'the model'}: {error}") from error
        for graph in self._graphs if is_adapted(model) else ():
            drop_unused(graph, self._entry)

    def children(self, holder: str) -> list[str]:
        """The modules within `holder` that it calls, in that order."""
        called = (str(node.target) for node in self._graphs[0].find_nodes(op="call_module", sort=False))
        inside = f"{_PREFIX}{holder}." if holder else _PREFIX
        return list(dict.fromkeys(name.removeprefix(_PREFIX) for name in called if name.startswith(inside)))

    def cut(self, name: str) -> tuple[Half, Half]:
        """They share their layers with the model, under the same names."""
        client, server = (Half(self._entry, it) for it in zip(*(_parts(it, name) for it in self._graphs), strict=True))
        if set(client.parameters()) & set(server.parameters()):
            raise UncuttableError("both halves would use the same weights")
        return client, server


def _parts(graph: fx.Graph, name: str) -> tuple[fx.Graph, fx.Graph]:
    nodes = [node for node in graph.nodes if node.op != "get_attr"]
    calls = [place for place, node in enumerate(nodes) if node.op == "call_module" and node.target == _PREFIX + name]
    if not calls:
        raise UncuttableError("the model does not call it")
    before, after = nodes[: calls[-1] + 1], nodes[calls[-1] + 1 :]
    if {it for node in after for it in node.all_input_nodes}.intersection(before) != {before[-1]}:
        raise UncuttableError("a skip connection crosses it")
    client, server = fx.Graph(), fx.Graph()
    client.output(_copy(before, client, {}))
    # The server's first layer may work in place, and what it receives must stay as it was.
    _copy(after, server, {before[-1]: server.call_method("clone", (server.placeholder("activation"),))})
    return client, server


def _copy(nodes: list[fx.Node], graph: fx.Graph, copies: dict[fx.Node, fx.Node]) -> fx.Node:
    for node in nodes:
        for needed in (*(it for it in node.all_input_nodes if it not in copies), node):
            copies[needed] = graph.node_copy(needed, copies.__getitem__)
    return copies[nodes[-1]]


class Half(nn.Module):
    def __init__(self, entry: nn.Module, graphs: tuple[fx.Graph, ...]) -> None:
        super().__init__()
        self._graphs = graphs
        saved = entry.state_dict().keys()
        for node in _lookups(graphs):
            part, is_saved = operator.attrgetter(str(node.target))(entry), node.target in saved
            node.target = str(node.target).removeprefix(_PREFIX)
            *path, last = node.target.split(".")
            holder: nn.Module = self
            for step in path:
                if not hasattr(holder, step):
                    holder.add_module(step, nn.Module())
                holder = getattr(holder, step)
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(holder, last, part)
            elif not hasattr(holder, last):
                holder.register_buffer(last, part, persistent=is_saved)

    def forward(self, input: Tensor) -> Any:
        interpreter = fx.Interpreter(self, graph=self._graphs[self.training])
        interpreter.extra_traceback = False
        return interpreter.run(input)


def _lookups(graphs: tuple[fx.Graph, ...]) -> Iterator[fx.Node]:
    return (node for graph in graphs for node in graph.nodes if node.op in ("call_module", "get_attr"))


def keep_plain_layout(module: nn.Module) -> None:
    """See `Compute.place`."""
    vars(module)["needs_plain_layout"] = True
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].clone(memory_format=torch.contiguous_format))
