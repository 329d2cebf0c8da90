import asyncio
from contextlib import AsyncExitStack

import numpy as np
import pytest
import torch
from hypothesis import settings

from live import start_services
from splitrange.catalogue import BACKENDS, SCHEMES, installed_backends
from splitrange.settings.schema import EncryptionSettings
from tools import lacking

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
torch.set_num_threads(1)


def require_backend(name):
    if name not in installed_backends():
        lacking(f"{name} is not installed; building it needs a compiler")
    return name


@pytest.fixture(params=[(backend, scheme) for backend in BACKENDS for scheme in SCHEMES], ids="-".join)
def encryption(request):
    return EncryptionSettings(backend=require_backend(request.param[0]), scheme=request.param[1])


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPLITRANGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """They outlast every test's event loop. Each test configures them anew."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        stack = AsyncExitStack()
        yield runner.run(stack.enter_async_context(start_services(tmp_path_factory.mktemp("services"))))
        runner.run(stack.aclose())


def pytest_collection_modifyitems(items):
    """The slowest files first, so that the workers end together."""
    slowest = ("test_manual", "test_deployed_runs", "test_sweep", "test_faults", "test_audit", "test_contract")
    items.sort(key=lambda item: item.path.stem not in slowest)


@pytest.fixture
def stripes():
    """Arrays for an .npz file: 90 colour images in three classes, each brighter in one channel."""
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3
    images = random.integers(0, 100, (90, 12, 12, 3), np.uint8)
    images[np.arange(90), :, :, labels] += 150
    return {"x_train": images[:60], "y_train": labels[:60], "x_test": images[60:], "y_test": labels[60:]}
