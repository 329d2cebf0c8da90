"""Folders of images, as people really have them."""

import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import Resize

from image_files import load, named, put
from splitrange.data.images.listing import Entry
from splitrange.data.images.splits import _is_test
from splitrange.data.sources.imagenet import _CLASSES
from splitrange.errors import InputError
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import prepare

# Smooth, so that JPEG keeps them, and with no symmetry, so that a turn shows. The second is dark.
RAMP = np.add.outer(np.arange(16) * 12, np.arange(16) * 5)
GREY = [RAMP.astype(np.uint8), (RAMP.T // 3).astype(np.uint8)]
COLOUR = [np.stack([it, it // 2, 255 - it], -1) for it in GREY]


def png(width, height, depth, kind, rows):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def deep(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def saved(mode=None, change=lambda it: it, **options):
    return lambda pixels, path: Image.fromarray(change(pixels)).convert(mode).save(path, **options)


def as_it_is(change, **options):
    return lambda pixels, path: Image.fromarray(change(pixels)).save(path, **options)


def turned(change):
    exif = Image.Exif()
    exif[0x0112] = 6
    return as_it_is(lambda it: np.rot90(change(it)).copy(), exif=exif, quality=98)


def colour_png(pixels, path):
    path.write_bytes(png(16, 16, 16, 2, b"".join(b"\0" + row.tobytes() for row in deep(pixels, 12).astype(">u2"))))


FORMS = {
    "bmp": (GREY, ".BMP", saved(), 0),
    "tiff": (COLOUR, ".Tif", saved(compression="tiff_lzw"), 0),
    "webp": (GREY, ".webp", saved(lossless=True), 0),
    "jpeg": (GREY, ".JPG", saved(quality=98), 2),
    "grey as colour": (GREY, ".png", saved("RGB"), 0),
    "palette": (GREY, ".png", saved("P"), 0),
    "grey and alpha": (GREY, ".png", saved("LA"), 0),
    "alpha": (COLOUR, ".png", saved("RGBA"), 0),
    "cmyk": (COLOUR, ".jpeg", saved("CMYK", quality=98, subsampling=0), 3),
    "other size": (GREY, ".png", saved(change=lambda it: it.repeat(3, 0).repeat(2, 1)), 4),
    "exif": (GREY, ".jpg", turned(lambda it: it), 2),
    "exif tiff": (GREY, ".tif", lambda it, path: tifffile.imwrite(path, np.rot90(it), extratags=[(274, "H", 1, 6)]), 0),
    "exif, 16 bits": (GREY, ".png", turned(lambda it: deep(it, 16)), 0),
    "16 bits": (GREY, ".png", as_it_is(lambda it: deep(it, 16)), 0),
    "12 bits": (GREY, ".png", as_it_is(lambda it: deep(it, 12)), 0),
    "12 and 16 bits": (
        GREY,
        ".png",
        lambda it, path: as_it_is(lambda _: deep(it, 12 if path.stem == "0" else 16))(it, path),
        0,
    ),
    "big-endian": (GREY, ".tiff", lambda it, path: tifffile.imwrite(path, deep(it, 12), byteorder=">"), 0),
    "offset": (GREY, ".png", as_it_is(lambda it: it.astype(np.uint16) * 8 + 32000), 0),
    "signed": (GREY, ".tif", lambda it, path: tifffile.imwrite(path, it.astype(np.int16) * 8 - 1024), 0),
    "float": (GREY, ".tif", as_it_is(lambda it: it / np.float32(255)), 0),
    "12-bit colour png": (COLOUR, ".png", colour_png, 0),
    "12-bit colour tiff": (COLOUR, ".tif", lambda it, path: tifffile.imwrite(path, deep(it, 12)), 0),
    "12-bit packed colour": (
        COLOUR,
        ".tif",
        lambda it, path: tifffile.imwrite(path, deep(it, 12), compression="zlib"),
        0,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_an_ordinary_form_gives_the_clean_pixels(tmp_path, form):
    pictures, suffix, save, tolerance = FORMS[form]
    for name, pixels in zip("ab", pictures, strict=True):
        (tmp_path / name).mkdir()
        for number, picture in enumerate([pixels, pixels[::-1].copy()]):
            save(picture, tmp_path / name / f"{number}{suffix}")
    data = load(tmp_path, size=16)
    for images in (data.train, data.test):
        clean = np.stack([pictures[row // 2][:: 1 - 2 * (row % 2)] for row in images.rows]).reshape(2, 16, 16, -1)
        assert images.pixels.shape == clean.shape
        assert np.abs(images.pixels - clean.astype(int)).max() <= tolerance


def test_a_folder_reads_as_torchvision_reads_it(tmp_path):
    random = np.random.default_rng(0)
    for number in range(12):
        pixels = random.integers(0, 256, (*random.integers(10, 40, 2), 3), np.uint8)
        put(tmp_path, f"{[2, 10, 'Zebra', 'ant'][number % 4]}/{number}.png", pixels=pixels)
    theirs, ours = ImageFolder(tmp_path, Resize((20, 20))), load(tmp_path, size=20)
    assert list(ours.classes) == theirs.classes
    for row, label, pixels in zip(ours.train.rows, ours.train.labels, ours.train.pixels, strict=True):
        image, their_label = theirs[theirs.samples.index((str(tmp_path / ours.files[row]), label))]
        assert (np.asarray(image) == pixels).all()
        assert their_label == label


def test_what_is_transparent_is_white(tmp_path):
    put(put(tmp_path, "a/0.png", "a/1.png"), "b/0.png", pixels=np.zeros((8, 8, 4), np.uint8))
    assert load(tmp_path).train.pixels[-1].min() == 255


def test_labels_follow_names_in_any_case_and_script_and_litter_is_no_data(tmp_path):
    other_accent, no_text = unicodedata.normalize("NFD", "café"), os.fsdecode(b"\xff")
    put(
        tmp_path, "Train/café/1.png", "Train/café/2.png", "Train/ant/1.png", f"Train/猫/{no_text}.png", "Train/猫/2.png"
    )
    put(tmp_path, f"TEST/{other_accent.upper()}/1.png", "TEST/猫/1.png", "val/ant/1.png")
    put(tmp_path, "Train/ant/._1.png", "Train/.ipynb_checkpoints/1.png", "__MACOSX/Train/ant/1.png", "plot.png")
    for litter in ("Train/ant/Thumbs.db", "Train/.DS_Store", "Train/ant/notes.txt"):
        (tmp_path / litter).write_text("litter")
    data = load(tmp_path)
    assert (data.classes, data.train.labels.tolist(), data.test.labels.tolist()) == (
        ("ant", "café", "猫"),
        [0, 1, 1, 2, 2],
        [1, 2],
    )
    assert [note.split()[0] for note in data.notes] == ["Files", "Validation", "Took", "Classes"]
    assert ": 2," in data.notes[0]
    assert load(tmp_path, classes=["猫", "unseen", "Ant", "café"]).test.labels.tolist() == [3, 0]


@pytest.mark.parametrize(
    ("pattern", "layout", "sites"),
    [
        ("{site}/{label}/{split}", "usual", ("east", "west")),
        ("{site}/{split}/{label}/0", "usual", ("east", "west")),
        ("{split}/{site}/{label}/0", "usual", ("east", "west")),
        ("archive/{split}/{label}/{site}", "usual", ()),
        ("{label}/{split}/{site}", "usual", ()),
        ("{split}ing Set/{label}/{site}", "usual", ()),
        ("seg_{split}/seg_{split}/{label}/{site}", "usual", ()),
        ("{split}/{label}/{site}/0", "class/site", ("east", "west")),
        ("{split}/{label}/{label}{site}{split}/0", "class/group/image", ()),
    ],
)
def test_each_layout_gives_the_classes_and_the_sites(tmp_path, pattern, layout, sites):
    choices = [
        (site, split, label) for site in ("east", "west") for split in ("train", "test") for label in ("cat", "dog")
    ]
    put(tmp_path, *(pattern.format(site=site, split=split, label=label) + ".png" for site, split, label in choices))
    data = load(tmp_path, layout=layout)
    assert (data.classes, data.sites) == (("cat", "dog"), sites)
    assert all(label in file for images in (data.train, data.test) for file, label in named(data, images).items())


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/images/{n}", "{label}/masks/{n}"),
        ("{label}/Images/{n}", "{label}/lung masks/{n}"),
        ("images/{label}/{n}", "annotations/{label}/{n}"),
        ("{label}/scan ({n})", "{label}/scan ({n})_mask_1"),
    ],
)
def test_masks_beside_their_images_are_left_out(tmp_path, image, mask):
    files = [
        [it.format(label=label, n=n) + ".png" for label in ("mask", "none") for n in range(3)] for it in (image, mask)
    ]
    data = load(put(tmp_path, *files[0], *files[1]))
    assert (data.classes, data.sites, data.files) == (("mask", "none"), (), files[0])
    assert data.notes[0].startswith("Masks left out: 6")


def test_twin_folders_get_a_note_and_are_refused_if_one_holds_masks(tmp_path):
    put(tmp_path, *(f"{label}/{view}/{label}{n}.png" for label in "ab" for view in ("ct", "lung") for n in range(2)))
    assert "a/ct and a/lung hold the same file names" in load(tmp_path).notes[0]
    with pytest.raises(InputError, match="as images and their masks do"):
        load(put(tmp_path, "a/lung/a0.png", pixels=255 * (GREY[0] > 99).astype(np.uint8)))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("1.png 2.png", "no images in subfolders"),
        ("a/1.png a/2.png", "2 to 1000 classes, not 1"),
        ("a/1.png b/1.png", "none can be held out"),
        ("a/1.png b/c/1.png", "different depths"),
        ("a/p1/1.png a/p2/1.png b/p3/1.png b/p4/1.png", "class/group for a folder a patient"),
        ("train/a/1.png train/b/1.png test/1.png", "test/1.png is in no class's folder"),
        ("train/a/1.png train/b/1.png test/c/1.png", "'c' has test images only"),
    ],
)
def test_a_folder_that_would_take_a_guess_is_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        load(put(tmp_path, *files.split()))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_each_unreadable_or_absurd_image_is_named_and_no_store_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITRANGE_CACHE", str(cache := tmp_path / ".cache"))
    whole = (put(tmp_path, "a/1.png", "a/2.png", "b/1.png") / "a/1.png").read_bytes()
    contents = {
        "empty": b"",
        "text": b"<html>",
        "huge": png(11_000, 11_000, 8, 0, b""),
        "vast": png(10**6, 10**6, 8, 0, b""),
    }
    for name, content in contents.items():
        (tmp_path / "b" / f"{name}.png").write_bytes(content)
    with pytest.raises(InputError) as refusal:
        load(tmp_path)
    for name, problem in zip(sorted(contents), refusal.value.problems, strict=True):
        assert (
            f"{name}.png has over 120 million" if name in ("huge", "vast") else f"{name}.png is unreadable"
        ) in problem
        (tmp_path / "b" / f"{name}.png").unlink()
    (tmp_path / "b/cut.png").write_bytes(whole[:-30])
    with pytest.raises(InputError, match=r"cut\.png is unreadable"):
        load(tmp_path)
    assert not list((cache / "images").iterdir())


def test_images_are_decoded_once_and_again_when_one_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITRANGE_CACHE", str(cache := tmp_path / ".cache"))
    first = load(put(tmp_path, "a/1.png", "a/2.png", "b/1.png"))
    assert isinstance(first.train.store.base, np.memmap)
    with monkeypatch.context() as patch:
        patch.setattr("splitrange.data.images.cache.read_image", None)
        assert load(tmp_path, size=16).sha256() == first.sha256()
    assert (load(put(tmp_path, "b/1.png", pixels=GREY[1])).train.pixels[-1, ..., 0] == GREY[1]).all()
    (kept,) = (cache / "images").iterdir()
    assert (cache / "images").stat().st_mode & 0o077 == 0
    kept.write_bytes(kept.read_bytes()[:200])
    assert len(load(tmp_path).train.pixels) == 2


@given(st.integers(0, 999), st.integers(20, 80))
def test_no_group_is_on_both_sides_and_a_rare_class_is_on_each(seed, patients):
    random = np.random.default_rng(seed)
    groups = random.integers(patients, size=400)
    labels = ((groups < 4) & (random.random(400) < 0.7)).astype(np.int64)
    is_test = _is_test([Entry("", "", group=f"p{group}") for group in groups], labels, seed, [])
    assert not set(groups[is_test]) & set(groups[~is_test])
    assert 0.12 < is_test.mean() < 0.3
    assert set(labels[is_test]) == set(labels[~is_test]) == {0, 1}


def test_sites_become_clients_of_their_own_size(tmp_path):
    for site, (name, count) in enumerate({"north": 12, "south": 6, "west": 2}.items()):
        files = [f"{name}/train/{'ab'[number % 2]}/{number}.png" for number in range(count)]
        put(tmp_path, *files, pixels=np.full((8, 8), site, np.uint8))
        put(tmp_path, f"{name}/test/a/0.png", pixels=np.full((8, 8), 9, np.uint8))
    experiment = prepare("demo", [f"data.source={tmp_path}", "data.channels=3", "train.class_weights=balanced"])
    shards = GroundTruth.of(experiment).shards.honest
    assert [(it.shape, np.unique(it.pixels).tolist()) for it in shards] == [
        ((count, 8, 8, 3), [site]) for site, count in enumerate((12, 6, 2))
    ]


def test_imagenet12_takes_its_classes_out_of_imagenet(tmp_path):
    put(tmp_path, *(f"train/{name}/{name}_{number}.JPEG" for name in (*_CLASSES, "n01440764") for number in range(5)))
    data = load("imagenet12", imagenet=str(tmp_path))
    assert (len(data.classes), len(data.train), len(data.test)) == (12, 48, 12)
    assert {label for file, label in named(data, data.train).items() if "n04398044" in file} == {"teapot"}
