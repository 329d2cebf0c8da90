"""The keys that say which images a run has, and how they are read."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo, WrapValidator

from splitrange.settings.section import AutoCount, Section, as_list, names_in, null_as, one_of

MIN_SIZE, MAX_SIZE = 8, 1024
_LEVELS = ("class", "site", "group", "any")
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "deviation": (0.229, 0.224, 0.225)}


def usual_size(side: int) -> int:
    return side if side <= 256 else 224


def _within_sizes(size: int) -> int:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise ValueError(f"set it to {MIN_SIZE} to {MAX_SIZE}")
    return size


def _read_layout(value: object) -> tuple[str, ...]:
    levels = tuple("/".join(names_in(value)).lower().replace("\\", "/").strip("/").removesuffix("/image").split("/"))
    if levels == ("usual",):
        return ()
    if "class" not in levels or any(it not in _LEVELS or (it != "any" and levels.count(it) > 1) for it in levels):
        raise ValueError("write usual, or a path such as site/class, of class and any of site, group and any")
    return levels


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names) or not all(names) or len(names) == 1:
        raise ValueError("list two or more classes, each once")
    return names


def _by_channel(value: Any, read: Any, info: ValidationInfo) -> Any:
    if (word := str(value).strip().lower()) in ("auto", "measured", "imagenet"):
        return _IMAGENET[str(info.field_name)] if word == "imagenet" else word
    try:
        numbers = tuple(map(float, names_in(value)))
    except ValueError:
        numbers = ()
    if not numbers or not all(0 <= it <= 1 and (it or info.field_name == "mean") for it in numbers):
        raise ValueError("write auto, measured, imagenet, or a number or a list of them on a scale of 0 to 1")
    return numbers


ByChannel = Annotated[tuple[float, ...] | Literal["auto", "measured"], WrapValidator(_by_channel)]
Layout = Annotated[tuple[str, ...], BeforeValidator(_read_layout), PlainSerializer(lambda it: "/".join(it) or "usual")]


class DataSettings(Section):
    source: str = Field("fashion-sample", min_length=1)
    """A folder of images, a CSV or workbook that lists them, or an `.npz` file; `fashion-sample` (in the package);
    `cifar10`, `cifar100`, `svhn` or `fashion-mnist` (downloaded); or `imagenet12`."""
    imagenet: str = Field("none", min_length=1)
    """For `imagenet12`: your ImageNet folder, which holds `train`."""
    layout: Layout = ()
    """What a folder's levels name, such as `site/class/group`. `usual` is `class` or `site/class`."""
    classes: Annotated[tuple[str, ...], BeforeValidator(as_list), AfterValidator(_distinct)] = ()
    """The classes, in the order of the model's outputs. An empty list keeps the source's order."""
    train_samples: AutoCount = None
    """Use only this many training images; `auto` is all of them."""
    test_samples: AutoCount = None
    """Use only this many test images; `auto` is all of them."""
    size: Annotated[Annotated[int, AfterValidator(_within_sizes)] | None, *null_as("auto")] = None
    """The side that images are stretched to, 8 to 1,024. `auto` is their usual longer side, or 224 if over 256."""
    channels: Annotated[Annotated[int, Field(ge=1, le=4)] | None, *null_as("auto")] = None
    """1 for grey, 3 for colour. `auto` is what a model of your own takes, or else what the images have."""
    bits: Annotated[Annotated[int, Field(ge=1, le=32)] | None, *null_as("measured")] = None
    """The bits in use in images stored with more than 8, such as 12. `measured` goes by their values."""
    mean: ByChannel = "auto"
    """Each channel's, to standardise by: numbers on a scale of 0 to 1, `imagenet`, or `measured` on the training
    images. `auto` is what a trained timm model states, or else `measured`."""
    deviation: ByChannel = "auto"
    """Likewise."""
    partition: Annotated[str, one_of(["auto", "iid", "classes", "dirichlet", "natural"])] = "auto"
    """`iid` gives every honest client the same mix of classes, `classes` only some, `dirichlet` a random mix, and
    `natural` one site's images. `auto` is `natural` if the source has sites, or else `iid`."""
    class_share: float = Field(0.5, gt=0, le=1)
    """Under `classes`, the share of the classes that each client holds: the paper's degree of non-IID."""
    dirichlet_alpha: float = Field(0.5, ge=0.001, le=1e6)
    """Under `dirichlet`, how evenly each class is shared among the clients. Lower is less even."""
    crop: int = Field(0, ge=0)
    """Augmentation: shift images by up to this many pixels (pad and crop)."""
    flip: bool = False
    """Augmentation: mirror half of the images."""
    rotate: float = Field(0, ge=0, le=180)
    """Augmentation: rotate images by up to this many degrees."""
    jitter: float = Field(0, ge=0, lt=1)
    """Augmentation: change brightness and contrast, each by up to this share."""
