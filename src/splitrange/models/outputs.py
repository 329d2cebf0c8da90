"""From what a user's model gives to one logit for each class, which is what every loss and attack here takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from splitrange.models.spec import Output

_KEYS = ("logits", "logit", "out", "output", "outputs", "pred", "preds", "prediction", "predictions", "scores")
# These pass a sigmoid's values on unchanged.
_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Reshape", "UnsafeView", "Select", "Clone", "ToCopy", "Alias")


@dataclass(frozen=True)
class _ToLogits:
    """A forward hook, so that the model keeps its class and its weights their names."""

    outputs: tuple[Output, ...]
    classes: int

    def __call__(self, model: nn.Module, inputs: object, given: Any) -> Any:
        output = self.outputs[model.training]
        values = given if output.key is None else given[output.key]
        values = values.float().reshape(-1, 1 if output.is_single else self.classes)
        if output.kind == "softmax":
            values = values.clamp(min=torch.finfo(torch.float32).tiny).log()
        elif output.kind == "sigmoid":
            values = values.logit(torch.finfo(torch.float32).eps)
        return nn.functional.pad(values, (1, 0)) if output.is_single else values


def give_logits(model: nn.Module, outputs: tuple[Output, ...], classes: int) -> nn.Module:
    """`outputs` are those in evaluation and in training, or none if the model gives logits as it is."""
    if outputs:
        model.register_forward_hook(_ToLogits(outputs, classes))
    return model


def is_adapted(model: nn.Module) -> bool:
    return any(isinstance(it, _ToLogits) for it in model._forward_hooks.values())


def drop_unused(graph: fx.Graph, root: nn.Module) -> None:
    """Such as an auxiliary classifier, whose output nothing reads, and whose input would cross a cut."""
    for node in reversed(graph.nodes):
        is_in_place = str(getattr(node.target, "__name__", node.target)).endswith("_") or node.kwargs.get("inplace")
        if node.op == "call_module":
            is_in_place = getattr(root.get_submodule(str(node.target)), "inplace", False)
        if not (node.users or is_in_place or node.op in ("placeholder", "output")):
            graph.erase_node(node)


def read_output(given: object, images: int, classes: int) -> Output:
    """Of a pass with gradients on. Raises `ValueError` if no part has a value for each class."""
    if isinstance(given, Mapping):
        parts: dict[int | str | None, Any] = {key: given[key] for key in (*_KEYS, *given) if key in given}
    else:
        parts = dict(enumerate(given)) if isinstance(given, tuple | list) else {None: given}
    tensors = {key: it for key, it in parts.items() if isinstance(it, Tensor) and it.is_floating_point()}
    for width in (classes, 1) if classes == 2 else (classes,):
        for key, it in tensors.items():
            if it.shape[:1] == (images,) and it.numel() == images * width:
                return Output(key=key, is_single=width == 1, kind=_kind_of(it, width))
    if not tensors:
        raise ValueError(f"gives a {type(given).__name__} with no tensor of logits in it; make it give one")
    shapes = " or ".join("×".join(map(str, it.shape[1:])) or "1" for it in tensors.values())
    raise ValueError(
        f"gives {shapes} outputs an image, but the data has {classes} classes; "
        "give it one output a class, or list all of its classes in data.classes"
    )


def _kind_of(values: Tensor, width: int) -> str:
    rows, step = values.detach().reshape(-1, width), values.grad_fn
    while step and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    if step and step.name().startswith("Sigmoid"):
        return "sigmoid"
    return "softmax" if width > 1 and rows.min() >= 0 and (rows.sum(1) - 1).abs().max() < 1e-4 else "logits"
