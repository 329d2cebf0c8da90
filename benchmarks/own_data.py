"""Whether each form of the same pictures trains as well, and start-up and memory at ten times the data."""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from measured_run import read_run, start_run, swept
from splitrange.data.sources.load import load_source
from splitrange.settings.data_settings import DataSettings

SAMPLE = load_source(DataSettings(), 0)
TURNED = Image.Exif()
TURNED[0x0112] = 6


def deep(image, bits):
    return Image.fromarray(np.rint(np.asarray(image) * ((2**bits - 1) / 255)).astype(np.uint16))


# Each gives the image to save, its suffix and any options.
FORMS = {
    "clean PNG": lambda it: (it, ".png", {}),
    "BMP, as colour": lambda it: (it.convert("RGB"), ".BMP", {}),
    "palette PNG": lambda it: (it.convert("P"), ".png", {}),
    "alpha WebP": lambda it: (it.convert("RGBA"), ".webp", {"lossless": True}),
    "12-bit PNG": lambda it: (deep(it, 12), ".png", {}),
    "16-bit TIFF": lambda it: (deep(it, 16), ".Tiff", {}),
    "JPEG": lambda it: (it, ".JPG", {"quality": 90}),
    "CMYK JPEG": lambda it: (it.convert("CMYK"), ".jpeg", {"quality": 90}),
    "JPEG turned by EXIF": lambda it: (it.rotate(90), ".jpg", {"quality": 90, "exif": TURNED}),
    "mixed sizes": lambda it: (it.resize(np.random.default_rng(it.tobytes()[400]).integers(40, 120, 2)), ".png", {}),
}
TRAINING = ["data.size=28", "rounds=6", "attack.name=none", "encryption.fraction=0", "attack.floor_samples=0"]
ONE_STEP = ["model.name=convnet", "model.width=2", "model.cut=3", "rounds=1", "train.steps_per_round=1"]
ONE_STEP += ["train.batch_size=8", "attack.name=none", "encryption.fraction=0", "attack.floor_samples=0"]


def write(folder, images, form):
    for number, (pixels, label) in enumerate(zip(images.pixels, images.labels, strict=True)):
        image, suffix, options = form(Image.fromarray(pixels[..., 0]))
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(folder / str(label) / f"{number:05}{suffix}", **options)


def forms(root):
    names, runs = [*FORMS, "all of these, mixed"], {}
    choices = list(FORMS.values())
    for place, form in enumerate([*choices, lambda it: choices[sum(it.tobytes()) % len(choices)](it)]):
        write(root / str(place) / "train", SAMPLE.train, form)
        write(root / str(place) / "test", SAMPLE.test, form)
        runs[names[place]] = [f"data.source={root / str(place)}", *TRAINING]
    folders = swept("demo", runs, root / "runs")
    print("| Form | Accuracy | Same pixels as clean |\n| --- | --- | --- |")
    results = [read_run(out)[0] for out in folders.values()]
    for name, it in zip(names, results, strict=True):
        is_same = it["data"]["sha256"] == results[0]["data"]["sha256"]
        print(f"| {name} | {100 * it['target']['accuracy']:.1f} | {is_same} |")


def private_bytes(process):
    """Without mapped files, whose pages the system drops when it needs the room (Linux only)."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))


def scale(root):
    print("| Images | Run | Until round 0 is scored, s | Private memory, GiB |\n| --- | --- | --- | --- |")
    for count in (2_000, 20_000):
        images = SAMPLE.train.take(np.arange(count) % len(SAMPLE.train))
        write(root / str(count), images, lambda it: (it.resize((224, 224)), ".jpg", {}))
        for name in ("first", "second"):
            out, began, peak, seconds = root / f"{count}-{name}", time.monotonic(), 0, None
            run = start_run("demo", [f"data.source={root / str(count)}", *ONE_STEP], out)
            while run.poll() is None:
                with suppress(psutil.NoSuchProcess, OSError):
                    peak = max(peak, sum(map(private_bytes, (run, *run.children(recursive=True)))))
                    seconds = seconds or (read_run(out)[0]["start"] and time.monotonic() - began)
                time.sleep(0.2)
            print(f"| {count:,} | {name} | {seconds:.1f} | {peak / 2**30:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["forms", "scale"])
    table = {"forms": forms, "scale": scale}[parser.parse_args().table]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPLITRANGE_CACHE"] = folder
        table(Path(folder))
