"""The decoder's error at each cut of the EMGAN paper's VGG-11 on CIFAR-10."""

import argparse
from pathlib import Path

from measured_run import read_run, swept

TRAINING = ["rounds=15", "train.lr_drops=[0.6,0.8]", "train.idle_rounds=0", "data.rotate=0", "model.init=torch"]
DECODING = ["rounds=0", "data.test_samples=5000", "inversion.attack=decoder", "inversion.images=128"]
DECODING += ["inversion.control=false", "inversion.decoder_steps=1500"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--out", type=Path, default=Path("runs/cuts"), help="finished runs in it are kept")
    arguments = parser.parse_args()
    common = [f"data.source={arguments.data}", "attack.name=none", "encryption.fraction=0", "attack.floor_samples=0"]
    (trained,) = swept("emgan-cifar10", {"trained": common + TRAINING}, arguments.out).values()
    weights = f"model.weights={trained / 'target.safetensors'}"
    cuts = {cut: [*common, *DECODING, weights, f"model.cut={cut}"] for cut in range(1, 9)}
    runs = swept("emgan-cifar10", cuts, arguments.out)
    print(f"Target: {read_run(trained)[0]['target']['accuracy']:.1%}")
    print("| Cut | Decoder's MSE | With search | PSNR | SSIM | Leaked | Still gaining |\n" + "| --- " * 7 + "|")
    for cut, out in runs.items():
        it = read_run(out)[0]["inversion"]
        naive, adaptive = it["attackers"]["naive"], it["attackers"]["adaptive"]
        figures = f"{naive['mse']:.4f} | {adaptive['mse']:.4f} | {it['psnr']:.1f} | {it['ssim']:.2f}"
        print(f"| {cut} | {figures} | {max(naive['leaked'], adaptive['leaked'])} | {it['still_gaining']:.1f} |")
    for name in ("label_floor", "floor"):
        print(f"| {name} | {it[name]['mse']:.4f} | | {it[name]['psnr']:.1f} | {it[name]['ssim']:.2f} | | |")
