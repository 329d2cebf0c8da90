"""What the decrypted average of fully encrypted updates leaks, by clients, batch size and the noise of `dp`."""

import argparse
from pathlib import Path
from statistics import fmean

from measured_run import read_run, swept

# Clients a round, images in each one's batch, and `defence.dp_noise`.
CELLS = [(clients, 1, 0) for clients in (3, 8, 16, 32, 64)]
CELLS += [(4, batch, 0) for batch in (1, 4, 16, 64)]
CELLS += [(4, 1, noise) for noise in (0.001, 0.01, 0.1, 1)]


def settings_of(clients, batch, noise):
    # The cell of four single images is the others' control.
    common = [
        f"data.source={arguments.data}",
        "data.test_samples=500",
        "encryption.fraction=1",
        "inversion.attack=ig",
        "inversion.control=false",
    ]
    sizes = [f"clients.count={clients}", f"inversion.batch_size={batch}", f"inversion.images={max(8, batch)}"]
    return common + sizes + ["defence.client=dp", f"defence.dp_noise={noise}"] * bool(noise)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--out", type=Path, default=Path("runs/averages"), help="finished runs in it are kept")
    arguments = parser.parse_args()
    folders = swept("inversion-demo", {" ".join(map(str, it)): settings_of(*it) for it in CELLS}, arguments.out)
    print("| Clients | Batch | `dp_noise` | Gain, dB | SSIM | Rebuilt | By chance | Leaked |\n" + "| --- " * 8 + "|")
    for (clients, batch, noise), out in zip(CELLS, folders.values(), strict=True):
        inversion = read_run(out)[0]["inversion"]
        images = len((leak := inversion["attackers"]["average"])["each_psnr"])
        figures = [clients, batch, noise or "", f"{fmean(leak['psnr_gains']):.1f}", f"{leak['ssim']:.2f}"]
        figures += [f"{leak['leaked']} of {images}", f"{leak['chance'] * images:.1f}"]
        print("|", *(f"{it} |" for it in figures), "yes |" if inversion["outcome"] == "leaked" else "no |")
