"""How our processes are tuned."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Variables to start with. The user's own values win.
TUNING = {
    # glibc would hand large tensors back to the system, and pay page faults for them again in the next step.
    # Only its main arena can keep them.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # Huge pages make the faults that remain, at the start of each round, far fewer.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # Services share cores, so a thread with no work must sleep, not spin.
    "OMP_WAIT_POLICY": "PASSIVE",
    # numpy's own thread pool is never used, and would be started in every service.
    "OPENBLAS_NUM_THREADS": "1",
}


def tune_process() -> None:
    """Before torch is imported."""
    # On a GPU, torch would compile some kernels with Triton, which needs a C compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    # Full collections are a third of the time that torch takes to load, and afterwards hardly ever fall due.
    gc.set_threshold(*gc.get_threshold()[:2], 10_000)


@contextmanager
def gc_disabled() -> Iterator[None]:
    """For importing torch, which makes little garbage. Looking for it would take a seventh of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def release_memory() -> None:
    """Under the tuning above, an idle service would keep the most that it has ever needed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
