"""Sharing this machine's cores and GPUs among runs that go on side by side."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from splitrange_orchestrator.cores import usable_cores
from splitrange_orchestrator.experiment import Experiment

_MEMORY_MARGIN = 1.5


class Slots:
    """A share does not grow as others fall idle: a run's threads, and so its rounding, must not depend on timing."""

    def __init__(self, jobs: int, gpus: Sequence[str] = ()) -> None:
        # joblib, which counts the usable cores, heeds the first. Torch heeds the second until it is told that count.
        cores = dict.fromkeys(["LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS"], str(max(1, usable_cores() // jobs)))
        self._turns = asyncio.Semaphore(jobs)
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


def usual_jobs(experiments: Sequence[Experiment], most: int) -> int:
    from splitrange.compute import Compute
    from splitrange_orchestrator.estimates import estimate

    if any(Compute.choose(it.settings.train.device, "float32").device.type == "cuda" for it in experiments):
        return max(1, min(most, len(gpus_to_share(experiments))))  # processes take turns on a GPU
    if (most := min(most, usable_cores())) == 1:
        return 1
    # Only these decide the memory, and each estimate takes a few steps of the model.
    unlike = {
        (it.spec, it.counts.per_round, it.settings.train.batch_size, it.settings.attack.generator_width): it
        for it in experiments
    }
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(most, int(memory / _MEMORY_MARGIN / max(estimate(it).memory_bytes for it in unlike.values()))))
