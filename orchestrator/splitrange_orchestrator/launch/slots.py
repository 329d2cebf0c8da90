"""Sharing this machine's cores and GPUs among runs that go on side by side."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from splitrange.settings.plugins import blaming_plugins
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.launch.cores import usable_cores

_MEMORY_MARGIN = 1.5


class Slots:
    """A share does not grow as others fall idle: a run's threads, and so its rounding, must not depend on timing."""

    def __init__(self, jobs: int, gpus: Sequence[str] = ()) -> None:
        # joblib, which counts the usable cores, heeds the first. Torch heeds the second until it is told that count.
        cores = dict.fromkeys(["LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS"], str(max(1, usable_cores() // jobs)))
        self.jobs, self._turns = jobs, asyncio.Semaphore(jobs)
        self._idle = [
            cores | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}) for slot in range(jobs)
        ]

    @asynccontextmanager
    async def take(self) -> AsyncIterator[dict[str, str]]:
        """Gives the variables that keep a run to its share. Callers are served in the order in which they ask."""
        async with self._turns:
            variables = self._idle.pop(0)
            try:
                yield variables
            finally:
                self._idle.append(variables)


def gpus_to_share(experiments: Sequence[Experiment]) -> list[str]:
    """None if no run would use one, or if one has chosen its own by number."""
    devices = {it.settings.train.device for it in experiments}
    if not devices <= {"auto", "cuda", "cpu"} or devices <= {"cpu"}:
        return []
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def most_memory(experiments: Sequence[Experiment]) -> int:
    """Of any one of the runs. Raises if one cannot fit even alone."""
    from splitrange_orchestrator.launch.memory import estimate_memory, require_room  # imports torch

    with blaming_plugins():
        largest = max(map(estimate_memory, experiments), key=lambda it: it.total)
    require_room(largest)
    return largest.total


def usual_jobs(experiments: Sequence[Experiment], memory: int, most: int) -> int:
    from splitrange.compute import Compute
    from splitrange_orchestrator.launch.memory import machine_memory

    if any(Compute.choose(it.settings.train.device, "float32").device.type == "cuda" for it in experiments):
        return max(1, min(most, len(gpus_to_share(experiments))))  # processes take turns on a GPU
    return max(1, min(most, usable_cores(), int(machine_memory() / _MEMORY_MARGIN / memory)))
