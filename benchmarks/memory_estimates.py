"""The dry run's estimate of memory beside the measured peak, on ten unlike runs that it was not fitted to."""

import argparse

from measured_run import measured_run
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.launch.memory import estimate_memory

SHORT = "rounds=2 train.steps_per_round=6 train.lr_drops=[] attack.offline_steps=4 data.test_samples=300"
RUNS = {
    "the demo": ("demo", ""),
    "the EMGAN paper's size": ("emgan-cifar10", "data.source={cifar10}"),
    "40 clients, 5 a round": ("demo", "clients.count=40 clients.per_round=5"),
    "`v1` with 12 clients": ("demo", "server.schedule=v1 clients.count=12 model.width=64 model.cut=3 attack.name=none"),
    "batches of 768": (
        "demo",
        "train.batch_size=768 model.name=resnet20 attack.name=emgan-plus train.steps_per_round=2",
    ),
    "federated ResNet-18, 24 clients": (
        "demo",
        "mode=federated model.name=resnet18 clients.count=24 train.batch_size=8 "
        "train.steps_per_round=1 clients.per_round=6",
    ),
    "torchvision's ResNet-34 at 160 pixels": (
        "demo",
        "model.name=torchvision.models:resnet34 data.size=160 train.batch_size=12 "
        "train.steps_per_round=2 data.train_samples=1000",
    ),
    "timm's ViT-Tiny, with `mimic`": (
        "demo",
        "model.name=timm.models:vit_tiny_patch16_224 data.size=224 train.batch_size=6 train.steps_per_round=2 "
        "attack.name=mimic data.train_samples=500 data.test_samples=60",
    ),
    "`inversion-demo`": ("inversion-demo", "rounds=0 inversion.attack=ig inversion.iterations=100"),
    "the decoder at 64 pixels": (
        "demo",
        "inversion.attack=decoder data.size=64 model.cut=2 attack.name=none "
        "inversion.decoder_steps=150 inversion.decoder_search_steps=5",
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", default="cifar10", help="the path of an .npz copy, if it cannot be downloaded")
    arguments = parser.parse_args()
    print("| Run | Estimate, GB | Peak, GB | Ratio |\n| --- | --- | --- | --- |")
    for name, (source, changes) in RUNS.items():
        assignments = f"{SHORT} {changes}".format(cifar10=arguments.cifar10).split()
        estimate = estimate_memory(prepare(source, assignments)).total
        peak = measured_run(source, assignments, watch_memory=True).peak_bytes
        print(f"| {name} | {estimate / 1e9:.1f} | {peak / 1e9:.1f} | {estimate / peak:.2f} |", flush=True)
