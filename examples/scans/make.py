"""Makes what docs/auditing.md starts from: three sites' drawn scans, and a ResNet-18 fine-tuned on them.

python examples/scans/make.py FOLDER. It needs timm, which downloads resnet18.a1_in1k.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw, ImageFilter
from safetensors.torch import save_file
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

SIDE = 224
SITE_SHARES = {"north": 0.5, "south": 0.3, "west": 0.2}


def draw_scan(random: np.random.Generator, has_nodule: bool) -> Image.Image:
    """A chest: two lungs, ribs and a heart, each of its own size and place."""
    image = Image.new("L", (SIDE, SIDE), 15)
    canvas, centre = ImageDraw.Draw(image), random.normal(SIDE / 2, 7, 2)

    def oval(offset, radii, shade):
        middle, radii = centre + offset, np.array(radii) * random.uniform(0.85, 1.15, 2)
        canvas.ellipse([*(middle - radii), *(middle + radii)], int(shade + random.normal(0, 8)))

    oval((0, 10), (92, 115), 150)
    for side in (-1, 1):
        oval((side * 42, -5), (30, 66), 60)
    for height in np.arange(-60, 70, random.uniform(16, 24)):
        canvas.arc(
            [*(centre + np.array([-80, height - 20])), *(centre + np.array([80, height + 40]))], 200, 340, 110, 4
        )
    oval((12, 30), (26, 32), 185)
    if has_nodule:
        oval((random.choice([-45, 45]), random.uniform(-45, 5)), (11, 11), 200)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(2))) + random.normal(0, 4, (SIDE, SIDE))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_sites(folder: Path, random: np.random.Generator, training_scans: int) -> None:
    for site, share in SITE_SHARES.items():
        count = round(share * training_scans)
        for split, scans in (("train", count), ("test", count // 2)):
            for number in range(scans):
                has_nodule = number % 20 == 0
                file = folder / site / split / ("nodule" if has_nodule else "clear") / f"{number:04}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                draw_scan(random, has_nodule).save(file)


def fine_tune(model: torch.nn.Module, folder: Path, steps: int) -> torch.nn.Module:
    model.reset_classifier(2)
    standardise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), standardise])
    scans = torch.utils.data.ConcatDataset([ImageFolder(folder / site / "train", transform) for site in SITE_SHARES])
    chances = [4 if label else 1 for site in scans.datasets for label in site.targets]
    sampler = torch.utils.data.WeightedRandomSampler(chances, 16 * steps)
    optimiser = torch.optim.Adam(model.parameters(), 5e-4)
    for images, labels in torch.utils.data.DataLoader(scans, 16, sampler=sampler):
        torch.nn.functional.cross_entropy(model(images), labels, torch.tensor([1.0, 5.0])).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scans", type=int, default=800, help="for training; there are half as many for testing")
    parser.add_argument("--steps", type=int, default=40, help="of fine-tuning")
    arguments = parser.parse_args()
    out = arguments.folder
    out.mkdir(parents=True)
    torch.manual_seed(0)
    draw_sites(out / "scans", np.random.default_rng(0), arguments.scans)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    save_file(model.state_dict(), out / "public.safetensors")
    save_file(fine_tune(model, out / "scans", arguments.steps).state_dict(), out / "tuned.safetensors")
    shutil.copy(Path(__file__).with_name("job.toml"), out)
