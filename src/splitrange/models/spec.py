"""What every party may know of the model: its architecture, and the shape of the task."""

from pydantic import Field

from splitrange.catalogue import MODELS
from splitrange.settings.schema import ModelSettings


class ModelSpec(ModelSettings):
    """In federated mode the cut lies after the last layer: the client half is the whole model."""

    width: int = Field(default_factory=lambda given: MODELS[given["name"]].width)
    cut: int = Field(default_factory=lambda given: MODELS[given["name"]].cut)
    channels: int
    size: int
    classes: int

    @property
    def is_split(self) -> bool:
        return self.cut < MODELS[self.name].layers
