"""The data, software and hardware that a result came from."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import torch

from splitrange.catalogue import BACKENDS
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.launch.cores import usable_cores
from splitrange_orchestrator.results.records import DataResult, Hardware
from splitrange_protos.v1.control_pb2 import Configured


def describe_data(truth: GroundTruth) -> DataResult:
    data = truth.data
    return DataResult(
        train_samples=len(data.train),
        test_samples=len(data.test),
        classes=list(data.classes),
        test_classes=len(np.unique(data.test.labels)),
        commonest_class_share=np.bincount(data.test.labels).max() / len(data.test),
        mean=list(truth.statistics.mean),
        deviation=list(truth.statistics.deviation),
        sha256=data.sha256(),
        test_counts=np.bincount(data.test.labels, minlength=len(data.classes)).tolist(),
        sites=list(data.sites),
    )


def describe_software(backend: str | None) -> dict[str, str]:
    libraries = ["splitrange", "torch", "numpy", "grpcio", *([BACKENDS[backend].library] if backend else [])]
    return {"python": platform.python_version()} | {name.lower(): version(name) for name in libraries}


def describe_hardware(parties: Sequence[Configured]) -> Hardware:
    """The orchestrator's machine, and the devices and precisions that the services chose on theirs."""
    return Hardware(
        system=f"{platform.system()} {platform.machine()}",
        processor=torch.cpu.get_capabilities().get("cpu_name", ""),
        cores=usable_cores(),
        devices=sorted({party.device for party in parties if party.device}),
        precisions=sorted({party.precision for party in parties if party.precision}),
    )
