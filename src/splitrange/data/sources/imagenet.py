"""ImageNet-12, out of the user's own ImageNet."""

from pathlib import Path

from splitrange.data.images.folders import list_folder
from splitrange.data.images.listing import Listing

IMAGENET12 = "imagenet12"
# As the file names in github.com/zlijingtao/imagnet-12 have them, but for the goldfish, which is our choice.
_CLASSES = {
    "n02123597": "Siamese cat",
    "n02870880": "bookcase",
    "n02917067": "bullet train",
    "n03220513": "dome",
    "n02099601": "golden retriever",
    "n01443537": "goldfish",
    "n03594945": "jeep",
    "n03954731": "plane",
    "n04037443": "racer",
    "n04069434": "reflex camera",
    "n04350905": "suit",
    "n04398044": "teapot",
}


def list_imagenet12(folder: str) -> Listing:
    """Of the training images alone, from which the authors too held out a fifth."""
    root = next((it for it in (Path(folder, "train"), Path(folder)) if it.is_dir()), None)
    if missing := [name for name in _CLASSES if not (root and (root / name).is_dir())]:
        raise ValueError(
            f"data.imagenet = {folder} has no train/{missing[0]}; ImageNet cannot be downloaded, "
            "so set it to your own copy, unpacked into a folder for each class"
        )
    assert root is not None
    listing = list_folder(root, ["class"], [(name,) for name in _CLASSES])
    return listing._replace(entries=[entry._replace(label=_CLASSES[entry.label]) for entry in listing.entries])
