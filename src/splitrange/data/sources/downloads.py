"""The public data sets that torchvision downloads into the cache."""

import socket
from typing import Any

import numpy as np

from splitrange.data.dataset import Dataset, Images
from splitrange.data.scratch import cache_folder

# Each one's class in torchvision, and what to put in the cache on a machine that is offline.
DOWNLOADS = {
    "cifar10": ("CIFAR10", "cifar-10-python.tar.gz"),
    "cifar100": ("CIFAR100", "cifar-100-python.tar.gz"),
    "svhn": ("SVHN", "train_32x32.mat and test_32x32.mat"),
    "fashion-mnist": ("FashionMNIST", "its four *-ubyte.gz files, in FashionMNIST/raw,"),
}
_SILENT_SECONDS = 20


def download(source: str) -> Dataset:
    from torchvision import datasets  # slow to import, and only these sources need it

    name, files = DOWNLOADS[source]
    choices: list[dict[str, Any]] = [{"train": True}, {"train": False}]
    if source == "svhn":
        choices = [{"split": "train"}, {"split": "test"}]
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENT_SECONDS)  # torchvision sets none, and a firewall may never answer
    try:
        splits = [getattr(datasets, name)(cache_folder(), download=True, **choice) for choice in choices]
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"it is not in {cache_folder()} and could not be downloaded ({cause}); if this machine is offline, put "
            f"{files} there, or name another cache in SPLITRANGE_CACHE"
        ) from error
    finally:
        socket.setdefaulttimeout(usual_timeout)
    if source == "svhn":
        train, test = (Images(np.moveaxis(it.data, 1, -1).copy(), it.labels.astype(np.int64)) for it in splits)
        return Dataset(train, test, tuple("0123456789"))
    train, test = (
        Images(np.asarray(it.data).reshape(*it.data.shape[:3], -1), np.asarray(it.targets, np.int64)) for it in splits
    )
    return Dataset(train, test, tuple(splits[0].classes))
