"""What the split server gives back in inference mode, in either form of `server.answer`."""

import torch
from torch import Tensor

from splitrange.models.halves import State
from splitrange_services.transport.tensors import TensorSpec, TensorSpecs

_LABEL = "label"


def answer_specs(form: str, count: int, classes: int) -> TensorSpecs:
    return {
        form: TensorSpec((count,), (torch.int64,)) if form == _LABEL else TensorSpec((count, classes), (torch.float32,))
    }


def write_answer(form: str, probabilities: Tensor) -> State:
    return {form: probabilities.argmax(1) if form == _LABEL else probabilities}


def read_answer(answer: State, classes: int) -> Tensor:
    """As probabilities."""
    ((form, values),) = answer.items()
    return (values[:, None] == torch.arange(classes)).float() if form == _LABEL else values
