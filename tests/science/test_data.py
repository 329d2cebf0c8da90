import hashlib
import pickle
import struct
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from torchvision.datasets import CIFAR10, CIFAR100, SVHN
from torchvision.transforms.v2.functional import rotate

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.data.partition import share_out
from splitrange.data.sources import npz
from splitrange.data.sources.auxiliary import load_auxiliary
from splitrange.data.sources.load import load_source
from splitrange.errors import InputError
from splitrange.scoring.scores import score_surrogate
from splitrange.settings.data_settings import DataSettings
from splitrange.settings.loading import validate


def source(name, seed=0):
    return load_source(DataSettings(source=str(name)), seed)


def load(tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return source(tmp_path / "data.npz")


def changed(arrays, prefix, change):
    return {key: change(value) if key.startswith(prefix) else value for key, value in arrays.items()}


def numbered(labels):
    """Images of one pixel, whose value is the image's number."""
    return Images(np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1), np.array(labels))


def test_the_packaged_sample_is_balanced_and_has_no_test_image_in_training():
    data = source("fashion-sample")
    assert np.bincount(data.train.labels).tolist() == [600] * 10
    assert np.bincount(data.test.labels).tolist() == [200] * 10
    assert not {image.tobytes() for image in data.train.pixels} & {image.tobytes() for image in data.test.pixels}


@pytest.mark.parametrize(
    ("prefix", "change"),
    [
        ("x", lambda x: x.transpose(0, 3, 1, 2)),
        ("x", lambda x: x / 255),
        ("x", lambda x: (x / 255).astype(np.float16)),
        ("x", lambda x: x.astype(np.float32)),
        ("x", lambda x: x.astype(">i4")),
        ("x", np.asfortranarray),
        ("x", lambda x: x / 127.5 - 1),
        ("x", lambda x: x.astype(np.uint16) * 257),
        ("x", lambda x: np.rint(x * (4095 / 255)).astype(np.uint16)),
        ("x", lambda x: x * np.float32(257)),
        ("y", lambda y: y[:, None]),
        ("y", lambda y: y.astype(np.float32)),
        ("y", lambda y: y * 5 + 1),
        ("y", lambda y: np.eye(3)[y]),
        ("y", lambda y: np.array(["ant", "bee", "猫"])[y]),
        ("y", lambda y: np.array([b"ant", b"bee", b"cat"])[y]),
    ],
)
def test_an_npz_in_another_usual_form_gives_the_same_images(tmp_path, stripes, prefix, change):
    data = load(tmp_path, changed(stripes, prefix, change))
    for split, images in (("train", data.train), ("test", data.test)):
        np.testing.assert_array_equal(images.pixels, stripes[f"x_{split}"], strict=True)
        np.testing.assert_array_equal(images.labels, stripes[f"y_{split}"], strict=True)


def test_labels_follow_their_names_and_keys_may_be_capitals(tmp_path, stripes):
    names = np.array(["zebra", "ant", "moth"])
    arrays = changed(stripes, "y", lambda y: names[y]) | {"classes": names}
    data = load(tmp_path, {key.capitalize(): value for key, value in arrays.items()})
    assert data.classes == ("zebra", "ant", "moth")
    np.testing.assert_array_equal(data.test.labels, stripes["y_test"])


@pytest.mark.parametrize("names", [("train_images", "train_labels"), ("X", "y"), ("images", "labels")])
def test_arrays_under_other_usual_names_and_too_large_for_memory_are_read(tmp_path, stripes, names):
    images = np.tile(stripes["x_train"], (1, 16, 16, 1)).astype(np.uint16) * 257
    data = load(tmp_path, dict(zip(names, (images, stripes["y_train"]), strict=True)))
    np.testing.assert_array_equal(data.test.pixels, (images // 257)[data.test.rows])


def test_without_test_images_a_fifth_of_each_class_is_held_out(tmp_path, stripes):
    data = load(tmp_path, {key: stripes[key] for key in ("x_train", "y_train")})
    assert np.bincount(data.test.labels).tolist() == [4, 4, 4]
    assert len({image.tobytes() for images in (data.train, data.test) for image in images.pixels}) == 60


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda it: {"pictures": it["x_train"]}, "no x_train or y_train"),
        (lambda it: {key: it[key] for key in ("x_train", "y_train", "x_test")}, "no y_test"),
        (lambda it: it | {"y_train": it["y_train"][1:]}, "one label an image"),
        (lambda it: it | {"y_test": it["y_test"] + 1}, "label 3 is not in y_train"),
        (lambda it: it | {"classes": ["a", "b"]}, "label 2 is not in the 2 classes"),
        (lambda it: it | {"classes": np.array(["a", "b", None])}, "classes cannot be read"),
        (lambda it: it | {"x_test": it["x_test"] / 255}, "same scale"),
        (lambda it: it | {"x_test": it["x_test"].astype(np.uint16) * 257}, "same scale"),
        (lambda it: it | {"x_test": it["x_test"][..., 0]}, "number of channels"),
        (lambda it: changed(it, "x", lambda x: x.reshape(len(x), -1)), r"x_train has shape \(60, 432\)"),
        (lambda it: changed(it, "x", lambda x: x / 64 - 2), "pixels run from -2"),
        (lambda it: changed(it, "x", lambda x: x * np.nan), "pixels run from nan"),
        (lambda it: changed(it, "y", lambda y: y + 0.5), "neither whole numbers nor names"),
        (lambda it: changed(it, "y", lambda y: y * 0), "2 to 1000 classes"),
        (lambda it: changed(it, "", lambda array: array[:0]), "empty"),
    ],
)
def test_a_bad_npz_is_refused_with_its_cause(tmp_path, stripes, spoil, cause):
    with pytest.raises(InputError, match=rf"data\.npz: .*{cause}"):
        load(tmp_path, spoil(stripes))


def test_a_cut_off_a_foreign_and_an_oversized_file_are_refused(tmp_path, stripes, monkeypatch):
    load(tmp_path, stripes)
    path = tmp_path / "data.npz"
    with monkeypatch.context() as patch:
        patch.setattr(npz, "MAX_BYTES", 1000)
        with pytest.raises(InputError, match="over the limit"):
            source(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"not a whole \.npz"):
        source(path)
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("x_train.npy", "y_train.npy"):
            archive.writestr(name, "not an array")
    with pytest.raises(InputError, match="x_train cannot be read"):
        source(path)


def test_cifar10_is_read_through_torchvision_from_the_cache(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
    (tmp_path / CIFAR10.base_folder).mkdir()

    def put(name, content):
        (tmp_path / CIFAR10.base_folder / name).write_bytes(data := pickle.dumps(content))
        return [name, hashlib.md5(data).hexdigest()]

    monkeypatch.setenv("SPLITRANGE_CACHE", str(tmp_path))
    monkeypatch.setattr(CIFAR10, "url", (tmp_path / "absent.tar.gz").as_uri())
    with pytest.raises(InputError, match="could not be downloaded"):
        source("cifar10")
    monkeypatch.setattr(CIFAR10, "train_list", [put("train", {"data": images[:3].reshape(3, -1), "labels": [0, 1, 1]})])
    monkeypatch.setattr(CIFAR10, "test_list", [put("test", {"data": images[3:].reshape(1, -1), "labels": [0]})])
    monkeypatch.setitem(CIFAR10.meta, "md5", put("batches.meta", {"label_names": ["airplane", "automobile"]})[1])
    data = source("cifar10")
    np.testing.assert_array_equal(data.train.pixels, images[:3].transpose(0, 2, 3, 1))
    assert (data.classes, data.test.labels.tolist()) == (("airplane", "automobile"), [0])


def test_svhn_and_fashion_mnist_are_read_through_torchvision_from_the_cache(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (3, 28, 28, 3), np.uint8)
    monkeypatch.setenv("SPLITRANGE_CACHE", str(tmp_path))
    (raw := tmp_path / "FashionMNIST" / "raw").mkdir(parents=True)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        savemat(file := tmp_path / f"{split}_32x32.mat", {"X": np.moveaxis(images, 0, -1), "y": [[10], [1], [9]]})
        monkeypatch.setitem(
            SVHN.split_list, split, [file.as_uri(), file.name, hashlib.md5(file.read_bytes()).hexdigest()]
        )
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 3, 28, 28) + images[..., 0].tobytes()
        )
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i3B", 2049, 3, 0, 1, 9))
    for name, pixels, last in (("svhn", images, "9"), ("fashion-mnist", images[..., :1], "Ankle boot")):
        data = source(name)
        np.testing.assert_array_equal(data.test.pixels, pixels)
        assert (data.train.labels.tolist(), data.classes[-1]) == ([0, 1, 9], last)


def test_cifar100_has_its_fine_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITRANGE_CACHE", str(tmp_path))
    monkeypatch.setattr(CIFAR100, "url", (tmp_path / "absent.tar.gz").as_uri())
    with pytest.raises(InputError, match=r"offline, put cifar-100-python\.tar\.gz there"):
        source("cifar100")
    (tmp_path / CIFAR100.base_folder).mkdir()
    content = {"data": np.ones((2, 3072), np.uint8), "fine_labels": [1, 0], "fine_label_names": ["apple", "bed"]}
    (tmp_path / CIFAR100.base_folder / "meta").write_bytes(data := pickle.dumps(content))
    for name in ("train_list", "test_list"):
        monkeypatch.setattr(CIFAR100, name, [["meta", hashlib.md5(data).hexdigest()]])
    monkeypatch.setitem(CIFAR100.meta, "md5", hashlib.md5(data).hexdigest())
    assert (source("cifar100").classes, source("cifar100").train.labels.tolist()) == (("apple", "bed"), [1, 0])


def test_an_attacker_draws_a_rare_class_as_often_as_a_common_one():
    statistics, cpu = PixelStatistics(mean=[0], deviation=[1]), Compute.choose("cpu", "float32")
    stream = BatchStream(numbered([0] * 38 + [1] * 2), statistics, Augmentation(), cpu, seed=0, evened=True)
    assert stream.draw(76).labels.bincount().tolist() == [38, 38]


def test_jitter_changes_brightness_and_contrast_within_its_share():
    images = Augmentation(jitter=0.2).apply(torch.tensor([90.0, 110]).expand(500, 1, 2, 2), np.random.default_rng(0))
    brightness, contrast = images.mean((1, 2, 3)) / 100, images.diff().mean((1, 2, 3)) / images.mean((1, 2, 3)) * 5
    for factors in (brightness, contrast):
        assert 0.8 - 1e-4 <= factors.min() < 0.82 < 1.18 < factors.max() <= 1.2 + 1e-4


@given(st.integers(1, 5), st.integers(1, 30), st.integers(0, 50), st.integers(0, 99))
def test_shards_are_disjoint_and_hold_the_classes_in_proportion(clients, each, attackers, seed):
    images = numbered([0] * 150 + [1] * 50)
    values = {"clients.count": clients, "clients.samples": each, "attack.samples": attackers, "seed": seed}
    honest, attacker, floor = share_out(images, validate(values)[0])
    assert len(floor) == (attackers or 50)
    held = np.concatenate([shard.pixels.ravel() for shard in (*honest, attacker)])
    assert len(set(held)) == len(held) == clients * each + attackers
    for shard in (*honest, attacker):
        assert abs(shard.labels.sum() - len(shard) / 4) <= 2


def shards_of(labels, **values):
    settings, problems = validate({key.replace("__", "."): value for key, value in values.items()})
    assert not problems
    return share_out(numbered(labels), settings)


@given(st.sampled_from([(5, 0.2, 2), (4, 0.5, 5), (7, 0.3, 3), (3, 1, 10)]), st.integers(0, 99))
def test_class_wise_shards_hold_their_share_of_the_classes_and_every_image_once(case, seed):
    clients, share, classes = case
    partition = {"data__partition": "classes", "data__class_share": share, "clients__count": clients}
    honest, attacker, _ = shards_of(np.arange(250) % 10, **partition, attack__samples=10, seed=seed)
    assert [len(set(shard.labels)) for shard in honest] == [classes] * clients
    assert sorted(np.concatenate([shard.pixels.ravel() for shard in (*honest, attacker)])) == list(range(250))


def test_the_papers_attacker_holds_the_classes_that_no_honest_client_has():
    values = {"data__partition": "classes", "data__class_share": 0.2, "attack__classes": 2, "attack__samples": 10}
    honest, attacker, _ = shards_of(np.arange(250) % 10, **values)
    assert sorted(label for shard in (*honest, attacker) for label in set(shard.labels)) == list(range(10))


@pytest.mark.parametrize("alpha", [0.3, 3])
def test_dirichlet_shares_have_the_distributions_variance(alpha):
    shares = [
        np.bincount(shard.labels, minlength=4) / 60
        for seed in range(60)
        for shard in shards_of(
            np.arange(240) % 4, data__partition="dirichlet", data__dirichlet_alpha=alpha, clients__count=2, seed=seed
        ).honest[:1]
    ]
    assert np.var(shares) == pytest.approx(0.25 / (2 * alpha + 1), rel=0.2)


def test_auxiliary_images_take_the_channels_of_the_data(tmp_path, stripes):
    np.savez(tmp_path / "colour.npz", **stripes)
    grey = load_auxiliary(str(tmp_path / "colour.npz"), source("fashion-sample"), DataSettings(size=28), 0, "key")
    assert sorted(grey.pixels.sum((1, 2, 3))) == sorted(stripes["x_train"].mean(-1).round().sum((1, 2)))


def test_a_short_shard_cycles_and_shows_every_image_equally_often():
    statistics, cpu = PixelStatistics(mean=[0], deviation=[1 / 255]), Compute.choose("cpu", "float32")
    stream = BatchStream(numbered(range(6)), statistics, Augmentation(), cpu, seed=0)
    batches = [stream.draw(8) for _ in range(3)]
    assert torch.cat([batch.labels for batch in batches]).bincount().tolist() == [4] * 6
    assert all(batch.images.flatten().round().tolist() == batch.labels.tolist() for batch in batches)


def test_augmentation_gives_exactly_the_padded_crops_and_their_mirror_images():
    image = torch.arange(1.0, 50).view(1, 7, 7)
    padded = torch.nn.functional.pad(image, (2, 2, 2, 2))
    crops = [padded[:, top : top + 7, left : left + 7] for top in range(5) for left in range(5)]
    expected = {tuple(view.flatten().tolist()) for crop in crops for view in (crop, crop.flip(2))}
    augmented = Augmentation(crop=2, flip=True).apply(image.expand(1000, 1, 7, 7), np.random.default_rng(0))
    assert {tuple(it.flatten().tolist()) for it in augmented} == expected


def test_rotation_equals_torchvisions_at_an_angle_within_the_limit():
    image = torch.arange(1.0, 32 * 32 + 1).view(1, 32, 32)
    angles = np.arange(-15, 15.01, 0.1)
    references = torch.stack([rotate(image, float(angle)) for angle in angles])
    found = []
    for rotated in Augmentation(rotate=15).apply(image.expand(30, 1, 32, 32), np.random.default_rng(0)):
        agreement = (references == rotated).float().mean((1, 2, 3))
        assert agreement.max() > 0.97
        found.append(angles[agreement.argmax()])
    assert min(found) < -10 < 10 < max(found)


def test_pixel_statistics_equal_numpys(stripes):
    pixels = np.tile(stripes["x_train"], (5, 1, 1, 1))
    pixels[..., 2] = 255
    statistics = PixelStatistics.of(Images(pixels, np.zeros(300, np.int64)))
    np.testing.assert_allclose(statistics.mean, pixels.mean((0, 1, 2)) / 255, atol=1e-6)
    np.testing.assert_allclose(statistics.deviation, [*pixels.std((0, 1, 2))[:2] / 255, 1], atol=1e-6)


def test_scores_on_unequal_classes():
    truth, target, surrogate = np.array([[0, 0, 0, 2], [0, 0, 1, 1], [0, 0, 0, 0]])
    scores = score_surrogate(surrogate, target, truth)
    assert (scores.accuracy, scores.balanced_accuracy, scores.fidelity) == (0.75, 0.5, 0.5)
