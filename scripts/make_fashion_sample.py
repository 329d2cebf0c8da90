"""Cut the packaged sample from Fashion-MNIST: make_fashion_sample.py FOLDER_OF_IDX_FILES."""

import gzip
import sys
from pathlib import Path

import numpy as np

CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
TARGET = Path(__file__).parents[1] / "src/splitrange/data/fashion_sample/images.npz"


def first_of_each_class(folder, split, count):
    def read(kind, header_bytes):
        return np.frombuffer(gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())[header_bytes:], "u1")

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    chosen = np.sort(np.concatenate([np.flatnonzero(labels == label)[:count] for label in range(len(CLASSES))]))
    return images[chosen], labels[chosen]


if __name__ == "__main__":
    x_train, y_train = first_of_each_class(Path(sys.argv[1]), "train", 600)
    x_test, y_test = first_of_each_class(Path(sys.argv[1]), "t10k", 200)
    np.savez_compressed(TARGET, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=CLASSES)
