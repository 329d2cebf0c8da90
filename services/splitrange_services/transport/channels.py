"""gRPC channels and servers, always under mutual TLS."""

import asyncio
from collections.abc import AsyncIterable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import grpc

from splitrange.errors import RunError
from splitrange_services.parties import split_address
from splitrange_services.security.certificates import Credentials

# Without pings a frozen peer looks like a slow one until the call's deadline.
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 45_000),
    ("grpc.http2.ping_timeout_ms", 45_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER_OPTIONS = [
    *_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 0),
    ("grpc.http2.max_ping_strikes", 0),
    # gRPC would let a second server bind the same port and take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_concurrent_streams", 32),
    ("grpc.max_receive_message_length", 4 * 2**20),
    # None but the identity: a small message could swell as it is unpacked.
    ("grpc.compression_enabled_algorithms_bitset", 1),
]
_CHANNEL_OPTIONS = [
    *_KEEPALIVE,
    # gRPC would send even loopback traffic to `http_proxy`.
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # A name in a cluster resolves only once its Pod has an address, and gRPC would wait 30 s to ask again.
    ("grpc.dns_min_time_between_resolutions_ms", 2_000),
]


def dial(name: str, address: str, credentials: Credentials) -> grpc.aio.Channel:
    """Connects only if the party at `address` holds the certificate of `name`."""
    tls = grpc.ssl_channel_credentials(credentials.authority, credentials.key, credentials.certificate)
    return grpc.aio.secure_channel(address, tls, [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", name)])


def listen(
    address: str, credentials: Credentials, interceptors: Sequence[grpc.aio.ServerInterceptor]
) -> tuple[grpc.aio.Server, str]:
    """A server that is not yet started, and its address. Port 0 lets the system choose."""
    server = grpc.aio.server(interceptors=interceptors, options=_SERVER_OPTIONS)
    tls = grpc.ssl_server_credentials(
        [(credentials.key, credentials.certificate)], credentials.authority, require_client_auth=True
    )
    try:
        return server, f"{split_address(address)[0]}:{server.add_secure_port(address, tls)}"
    except RuntimeError as error:
        raise RunError(
            f"cannot listen on {address}: the port is taken, or the address is not this machine's"
        ) from error


async def write_all[Request](
    call: grpc.aio.StreamUnaryCall[Request, Any] | grpc.aio.StreamStreamCall[Request, Any],
    messages: Iterable[Request] | AsyncIterable[Request],
) -> None:
    """Writes by hand: given an iterator, gRPC turns an error inside it into a bare cancellation."""
    # If the peer has ended the call, its reason comes with the next read.
    with suppress(asyncio.InvalidStateError):
        if isinstance(messages, AsyncIterable):
            async for message in messages:
                await call.write(message)
        else:
            for message in messages:
                await call.write(message)
