"""What every party may know of the model: its architecture, and the shape of the task."""

from splitrange.settings.schema import ModelSettings


class ModelSpec(ModelSettings):
    channels: int
    size: int
    classes: int
