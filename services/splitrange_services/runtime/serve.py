"""Running one service in this process, until it is told to stop."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import structlog
from grpc_health.v1 import health, health_pb2_grpc

from splitrange_protos.v1.control_pb2_grpc import add_LeaseServicer_to_server
from splitrange_services.parties import SERVICE_CLASSES, Role
from splitrange_services.runtime.interceptor import AccessInterceptor
from splitrange_services.runtime.lease import Lease
from splitrange_services.runtime.metrics import Metrics
from splitrange_services.runtime.metrics_page import MetricsPage
from splitrange_services.runtime.service import Service
from splitrange_services.security.certificates import Credentials
from splitrange_services.transport.channels import listen
from splitrange_services.worker import Worker

_GRACE_SECONDS = 1


async def serve(
    role: Role,
    credentials: Credentials,
    address: str,
    metrics_address: str,
    threads: int,
    lease_seconds: float | None = None,
    on_listening: Callable[[str, str], None] = lambda address, metrics_address: None,
) -> None:
    """Logs to standard error. With a lease only a release is a good end, so that Docker or a Job replaces it after
    any other. Without one it returns on SIGINT or SIGTERM."""
    _configure_logging()
    signals = asyncio.Queue[signal.Signals]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    metrics = Metrics(credentials.name)
    page = MetricsPage(metrics)
    lease = Lease(metrics, page)
    service: Service[Any] = resolve_name(SERVICE_CLASSES[role])(credentials, Worker(threads), metrics)
    server, address = listen(address, credentials, [AccessInterceptor(metrics, lambda: service.deadline_seconds)])
    service.register(server)
    add_LeaseServicer_to_server(lease, server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    await server.start()
    try:
        # Last, so that a probe of this port, which needs no certificate, shows that the service is ready.
        with page.serving(metrics_address) as metrics_address:
            where = {"pid": os.getpid(), "address": address, "metrics": metrics_address, "threads": threads}
            structlog.get_logger().info("listening", name=credentials.name, **where)
            on_listening(address, metrics_address)
            endings = [signals.get(), *([lease.end(lease_seconds)] if lease_seconds else [])]
            if (received := await next(asyncio.as_completed(endings))) and lease_seconds:
                raise SystemExit(128 + received)
    finally:
        await server.stop(_GRACE_SECONDS)
        await service.close_channels()


def _configure_logging() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
