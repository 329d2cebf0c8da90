"""Image classifiers of Hugging Face's `transformers`, named as `hf:NAME` or `hf:FOLDER`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from PIL import Image
from torch import Tensor, nn

from splitrange.errors import InputError, MissingPluginError
from splitrange.settings.section import HUB


@dataclass(frozen=True)
class HubModel:
    """Called like a user's function. No code from the hub is ever run."""

    name: str

    def __call__(self, num_classes: int) -> nn.Module:
        """With the published weights. The classifier is new if it had another number of classes."""
        model = _library().AutoModelForImageClassification.from_pretrained(
            self.name, config=self._config(num_classes), ignore_mismatched_sizes=True, trust_remote_code=False
        )
        if processor := self._processor():
            model.pretrained_cfg = _statistics(processor)
        return model  # type: ignore[no-any-return]

    def untrained(self, num_classes: int) -> nn.Module:
        """From its configuration, so that no party but the orchestrator reads the weights."""
        config = self._config(num_classes)
        return _library().AutoModelForImageClassification.from_config(config, trust_remote_code=False)  # type: ignore[no-any-return]

    def renamed(self, state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
        """The library saves some layers under the names that they had in its earlier versions."""
        if state.keys() >= model.state_dict().keys():
            return state
        loaded, found = type(model).from_pretrained(
            None, config=model.config, state_dict=state, ignore_mismatched_sizes=True, output_loading_info=True
        )
        if found["unexpected_keys"] or found["mismatched_keys"]:
            return state
        return {name: it for name, it in loaded.state_dict().items() if name not in found["missing_keys"]}

    def classes(self) -> list[str]:
        return [name for _, name in sorted(self._config().id2label.items())]

    def size(self) -> int | None:
        processor = self._processor()
        is_cropped = getattr(processor, "do_center_crop", False)
        size = getattr(processor, "crop_size" if is_cropped else "size", None)
        side = size and (size.get("height") or size.get("shortest_edge"))
        return side if isinstance(side := side or getattr(self._config(), "image_size", None), int) else None

    def _config(self, classes: int | None = None) -> Any:
        with self._reading():
            config = _library().AutoConfig.from_pretrained(self.name, trust_remote_code=False)
        if classes and classes != max(2, config.num_labels):
            config.num_labels = classes
        return config

    def _processor(self) -> Any:
        with suppress(OSError, ValueError):  # a trainer's checkpoint often has none
            return _library().AutoImageProcessor.from_pretrained(self.name, trust_remote_code=False)
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{HUB}{self.name} is no model that transformers can read: {reason}") from error


def _statistics(processor: Any) -> dict[str, tuple[float, ...]]:
    """From what it makes of black and of white, as processors have many ways to say it."""
    images = [Image.new("RGB", (32, 32), shade) for shade in ("black", "white")]
    black, white = processor(images, return_tensors="pt")["pixel_values"].double().flatten(2).median(2).values
    found = {"mean": black / (black - white), "std": 1 / (white - black)}
    rounded = {key: tuple(round(it, 5) + 0.0 for it in values.tolist()) for key, values in found.items()}
    return rounded if all(0 <= it <= 1 for values in rounded.values() for it in values) else {}


def hub_model(name: str) -> HubModel | None:
    return HubModel(name.removeprefix(HUB)) if name.startswith(HUB) else None


@cache
def _library() -> Any:
    try:
        transformers = import_module("transformers")
    except ImportError as error:
        raise MissingPluginError(f"a model named {HUB}… needs transformers: pip install transformers") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
