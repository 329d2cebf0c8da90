"""What every call passes through: the trust table on the way in, and a clear status on the way out."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from inspect import isasyncgenfunction
from typing import Any, NoReturn

import grpc
import structlog

from splitrange.errors import DivergedError, OutOfTurnError, ProtocolError, RunError
from splitrange.plugins import place_in_plugin
from splitrange_services.metrics import Metrics
from splitrange_services.security.access import Context, caller, may_call

_log = structlog.get_logger()

_STATUSES = {
    ProtocolError: grpc.StatusCode.INVALID_ARGUMENT,
    OutOfTurnError: grpc.StatusCode.FAILED_PRECONDITION,
    DivergedError: grpc.StatusCode.OUT_OF_RANGE,
    RunError: grpc.StatusCode.ABORTED,
}
# By whether the requests and the responses are streams.
_HANDLER_KINDS: dict[tuple[bool, bool], Any] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}
# A status travels in metadata, of which gRPC accepts 8 KiB.
_MAX_DETAIL = 1000
_PAUSE_SECONDS, _MOST_HEARING_SECONDS = 0.5, 10


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, metrics: Metrics) -> None:
        self._bytes = metrics.counter("rpc_bytes", "Bytes of messages served.", "method", "direction")
        self._errors = metrics.counter("rpc_errors", "Calls refused or failed.", "method", "code")

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        handler = await continuation(details)
        if handler is None:
            return None
        method = details.method
        serve = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        received, sent = (self._bytes.labels(_short(method), direction) for direction in ("received", "sent"))

        async def answer(request: Any, context: Context) -> Any:
            async with self._guard(method, request, context):
                return await serve(request, context)

        async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
            async with self._guard(method, request, context):
                async for response in serve(request, context):
                    yield response

        def parse(data: bytes) -> Any:
            received.inc(len(data))
            return handler.request_deserializer(data)

        def serialise(response: Any) -> bytes:
            data: bytes = handler.response_serializer(response)
            sent.inc(len(data))
            return data

        make_handler = _HANDLER_KINDS[handler.request_streaming, handler.response_streaming]
        return make_handler(stream if isasyncgenfunction(serve) else answer, parse, serialise)

    @asynccontextmanager
    async def _guard(self, method: str, request: Any, context: Context) -> AsyncIterator[None]:
        name = caller(context)

        async def refuse(code: grpc.StatusCode, detail: str) -> NoReturn:
            self._errors.labels(_short(method), code.name).inc()
            _log.warning("call failed", method=method, caller=name, code=code.name, detail=detail)
            if isinstance(request, AsyncIterable):
                await _hear_out(request)
            await context.abort(code, detail[:_MAX_DETAIL])

        if not may_call(name, method):
            await refuse(grpc.StatusCode.PERMISSION_DENIED, f"{name} may not call {method}")
        try:
            yield
        except RunError as error:
            await refuse(_STATUSES[type(error)], str(error))
        except Exception as error:
            _log.exception("call crashed", method=method, caller=name)
            await refuse(grpc.StatusCode.INTERNAL, f"{type(error).__name__}: {error}{place_in_plugin(error)}")


async def _hear_out(requests: AsyncIterable[Any]) -> None:
    """Waits for a pause in the caller's stream: a status that arrives during a write is lost to `grpc.aio`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_MOST_HEARING_SECONDS):
            while await asyncio.wait_for(anext(aiter(requests), None), _PAUSE_SECONDS) is not None:
                pass


def _short(method: str) -> str:
    return method.rpartition(".")[2]
