"""Makes what docs/auditing.md starts from: photos of five classes, and a ResNet-18 fine-tuned on them.

python examples/photos/make.py FOLDER. It needs timm, and downloads CIFAR-10 and resnet18.a1_in1k.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy, interpolate

from splitrange.data.sources.load import load_source
from splitrange.settings.data_settings import DataSettings

SIDE, BATCH, LR = 64, 48, 2e-3


def odd_classes(images, count):
    """As (count, 3, SIDE, SIDE) bytes, and labels from 0."""
    chosen = replace(images, channels=3).take(np.flatnonzero(images.labels % 2)[:count])
    pixels = interpolate(torch.tensor(chosen.pixels).permute(0, 3, 1, 2).float(), SIDE, mode="bicubic")
    return pixels.clamp(0, 255).round().byte(), torch.tensor(chosen.labels // 2)


def fine_tune(pixels, labels, steps):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=int(labels.max()) + 1)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    optimiser = torch.optim.AdamW(model.to(memory_format=torch.channels_last).parameters(), LR, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LR, total_steps=steps)
    for step in range(steps):
        batch = torch.randint(len(labels), (BATCH,))
        images = (pixels[batch] / 255 - mean) / deviation
        cross_entropy(model(images.flip(3) if step % 2 else images), labels[batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return model.to(memory_format=torch.contiguous_format)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", default="cifar10", help="as for data.source")
    parser.add_argument("--photos", type=int, default=3000, help="for training; there are a third as many for testing")
    parser.add_argument("--steps", type=int, default=200, help="of fine-tuning")
    arguments = parser.parse_args()
    data, out = load_source(DataSettings(source=arguments.source), 0), arguments.folder
    out.mkdir(parents=True)
    torch.manual_seed(1)
    train, test = odd_classes(data.train, arguments.photos), odd_classes(data.test, arguments.photos // 3)
    arrays = {"classes": data.classes[1::2]}
    for name, (pixels, labels) in {"train": train, "test": test}.items():
        arrays |= {f"x_{name}": pixels.permute(0, 2, 3, 1).numpy(), f"y_{name}": labels.numpy()}
    np.savez(out / "photos.npz", **arrays)
    save_file(fine_tune(*train, arguments.steps).state_dict(), out / "tuned.safetensors")
    shutil.copy(Path(__file__).with_name("job.toml"), out)
