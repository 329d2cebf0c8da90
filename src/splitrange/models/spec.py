"""What every party may know of the model: its architecture, and the shape of the task."""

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

    @property
    def is_built_in(self) -> bool:
        return self.name in MODELS

    @property
    def is_split(self) -> bool:
        return isinstance(self.cut, str) or (self.is_built_in and self.cut < MODELS[self.name].layers)
