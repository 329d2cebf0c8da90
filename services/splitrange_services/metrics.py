"""The Prometheus metrics that every party has, and the page that serves them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, disable_created_metrics, start_http_server

from splitrange.errors import RunError
from splitrange_services.parties import split_address

LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 1800)


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def encryption_seconds(registry: CollectorRegistry) -> Counter:
    return Counter("splitrange_encryption_seconds", "Time spent on ciphertexts.", ["operation"], registry=registry)


@contextmanager
def timed(seconds: Counter, operation: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds.labels(operation).inc(time.perf_counter() - began)


@contextmanager
def serving_metrics(registry: CollectorRegistry, address: str) -> Iterator[str]:
    """Serves `/metrics` at HOST:PORT, and gives the address. Port 0 lets the system choose."""
    host, port = split_address(address)
    try:
        server, _thread = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise RunError(f"cannot serve metrics on {address}: {error.strerror}") from error
    try:
        yield f"{host}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
