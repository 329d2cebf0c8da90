"""What every party may know of the model: its architecture, and the shape of the task."""

import math
from typing import Self

from pydantic import Field

from splitrange.catalogue import MODELS
from splitrange.settings.schema import Architecture
from splitrange.settings.section import Section


class Output(Section):
    """Where a user's model puts its answer, and in what form."""

    key: int | str | None = None
    #: One value, which is high for the second of two classes.
    is_single: bool = False
    kind: str = "logits"


class WireFormat(Section):
    """What crosses the cut for one sample: values of that `shape`, each in so many `bits`, or as a float if 0.

    The values lie on even levels from −1 to 1, or if `is_ranged`, between two floats that are sent with them.
    """

    shape: tuple[int, ...]
    bits: int = Field(0, ge=0, le=8)
    is_ranged: bool = False
    #: The server starts with a linear layer, as it does anyway if `shape` is not the activation's.
    is_expanded: bool = False

    @property
    def packed_bytes(self) -> int:
        return math.ceil(math.prod(self.shape) * self.bits / 8)

    def sample_bytes(self, float_bytes: int) -> int:
        return self.packed_bytes + 8 * self.is_ranged if self.bits else float_bytes * math.prod(self.shape)


class ModelSpec(Architecture):
    """A built-in model is cut after a count of layers, and a user's after a named module.

    In federated mode the cut is the count of all layers: the client half is the whole model.
    """

    width: int = Field(default_factory=lambda given: MODELS[given["name"]].width if given["name"] in MODELS else 0)
    cut: int | str = Field(default_factory=lambda given: MODELS[given["name"]].cut if given["name"] in MODELS else 0)
    channels: int
    size: int
    classes: int
    #: Quicker, but a model that calls `view` on its maps cannot run so.
    channels_last: bool = True
    #: In evaluation and in training; none if it gives one tensor of logits.
    outputs: tuple[Output, ...] = ()
    #: If a defence sends something other than the activation's own floats.
    wire: WireFormat | None = None
    #: If the server expands what it is sent: the shape of the activation at the cut.
    expanded_shape: tuple[int, ...] | None = None

    def undefended(self) -> Self:
        return self.model_copy(update={"wire": None, "expanded_shape": None})

    @property
    def is_built_in(self) -> bool:
        return self.name in MODELS

    @property
    def is_split(self) -> bool:
        return isinstance(self.cut, str) or (self.is_built_in and self.cut < MODELS[self.name].layers)
