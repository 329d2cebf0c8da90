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

from splitrange_services.gate import Gate
from splitrange_services.metrics import new_registry, serving_metrics
from splitrange_services.parties import SERVICE_CLASSES, Role
from splitrange_services.security.certificates import Credentials
from splitrange_services.service import Service
from splitrange_services.transport.channels import listen
from splitrange_services.worker import Worker

_GRACE_SECONDS = 1


async def serve(
    role: Role,
    credentials: Credentials,
    address: str,
    metrics_address: str,
    threads: int,
    on_listening: Callable[[str, str], None] = lambda address, metrics_address: None,
) -> None:
    """Logs a JSON object a line to standard error, and returns on SIGINT or SIGTERM."""
    _configure_logging()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    registry = new_registry()
    service: Service[Any] = resolve_name(SERVICE_CLASSES[role])(credentials, Worker(threads), registry)
    with serving_metrics(registry, metrics_address) as metrics_address:
        server, address = listen(address, credentials, [Gate(registry)])
        service.register(server)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        await server.start()
        structlog.get_logger().info(
            "listening",
            name=credentials.name,
            pid=os.getpid(),
            address=address,
            metrics=metrics_address,
            threads=threads,
        )
        on_listening(address, metrics_address)
        await stop.wait()
        await server.stop(_GRACE_SECONDS)
        await service.hang_up()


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
