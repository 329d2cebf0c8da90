"""What every call passes through: the trust table and the limits on the way in, and a clear status on the way out."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from inspect import isasyncgenfunction
from typing import Any, NoReturn

import grpc
import structlog
from google.protobuf.message import DecodeError

from splitrange.errors import ProtocolError, RunError
from splitrange.settings.plugins import place_in_plugin
from splitrange_services.parties import Role
from splitrange_services.runtime.metrics import Metrics
from splitrange_services.security.access import Context, caller, may_call
from splitrange_services.transport.statuses import CRASHED, RefusedError, each_within, status_of

_log = structlog.get_logger()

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
# An honest party makes one at a time.
_MOST_CALLS = 8
# After so many of one caller's refusals only every thousandth is logged, so that a flood cannot fill the disk.
_MOST_LOGGED, _THEN_EVERY = 100, 1000


class AccessInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, metrics: Metrics, deadline_seconds: Callable[[], float]) -> None:
        self._bytes = metrics.counter("rpc_bytes", "Bytes of messages served.", "method", "direction")
        self._errors = metrics.counter("rpc_errors", "Calls refused or failed.", "method", "code", "caller")
        self._deadline_seconds = deadline_seconds
        self._calls, self._refusals = Counter[str](), Counter[str]()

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
                return await serve(read(request, context), context)

        async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
            async with (
                self._guard(method, request, context),
                aclosing(serve(read(request, context), context)) as responses,
            ):
                async for response in responses:
                    yield response

        def read(request: Any, context: Context) -> Any:
            if not handler.request_streaming:
                return parse(request)
            return (parse(data) async for data in each_within(self._deadline_seconds(), request, caller(context)))

        def parse(data: bytes) -> Any:
            received.inc(len(data))
            try:
                return handler.request_deserializer(data)
            except DecodeError as error:
                raise ProtocolError("a message is not of the type that this method takes") from error

        def serialise(response: Any) -> bytes:
            data: bytes = handler.response_serializer(response)
            sent.inc(len(data))
            return data

        make_handler = _HANDLER_KINDS[handler.request_streaming, handler.response_streaming]
        return make_handler(stream if isasyncgenfunction(serve) else answer, None, serialise)

    @asynccontextmanager
    async def _guard(self, method: str, request: Any, context: Context) -> AsyncIterator[None]:
        name = caller(context)

        async def refuse(code: grpc.StatusCode, detail: str, *, at_once: bool = False) -> NoReturn:
            self._errors.labels(_short(method), code.name, name).inc()
            self._refusals[name] += 1
            if (count := self._refusals[name]) <= _MOST_LOGGED or count % _THEN_EVERY == 0:
                _log.warning("call failed", method=method, caller=name, code=code.name, detail=detail[:_MAX_DETAIL])
            if isinstance(request, AsyncIterable) and not at_once:
                await _hear_out(request)
            await context.abort(code, detail[:_MAX_DETAIL])

        if self._calls[name] >= _MOST_CALLS and name != Role.ORCHESTRATOR:
            await refuse(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{name} has {_MOST_CALLS} calls open", at_once=True)
        self._calls[name] += 1
        try:
            if not may_call(name, method):
                raise RefusedError(f"{name} may not call {method}", grpc.StatusCode.PERMISSION_DENIED)
            yield
        except RunError as error:
            await refuse(status_of(error), str(error))
        except Exception as error:
            _log.exception("call crashed", method=method, caller=name)
            await refuse(CRASHED, f"{type(error).__name__}: {error}{place_in_plugin(error)}")
        finally:
            self._calls[name] -= 1


async def _hear_out(requests: AsyncIterable[Any]) -> None:
    """Waits for a pause in the caller's stream: a status that arrives during a write is lost to `grpc.aio`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_MOST_HEARING_SECONDS):
            while await asyncio.wait_for(anext(aiter(requests), None), _PAUSE_SECONDS) is not None:
                pass


def _short(method: str) -> str:
    return method.rpartition(".")[2]
