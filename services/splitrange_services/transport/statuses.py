"""Errors as gRPC statuses, and back. An error keeps its kind from party to party."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager

import grpc
from grpc import StatusCode

from splitrange.errors import ChecksumError, DivergedError, LostError, OutOfTurnError, ProtocolError, RunError

# Not INTERNAL, which gRPC itself gives for some broken connections.
CRASHED = StatusCode.UNKNOWN
_STATUSES = {
    ChecksumError: StatusCode.DATA_LOSS,
    ProtocolError: StatusCode.INVALID_ARGUMENT,
    OutOfTurnError: StatusCode.FAILED_PRECONDITION,
    DivergedError: StatusCode.OUT_OF_RANGE,
    LostError: StatusCode.ABORTED,
}
_UNREACHABLE = {StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.INTERNAL}


class RefusedError(RunError):
    """A party answered a call with an error."""

    def __init__(self, message: str, status: StatusCode) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: RunError) -> StatusCode:
    if isinstance(error, RefusedError):
        return error.status
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), CRASHED)


def late(name: str) -> LostError:
    return LostError(f"{name} did not answer in time; if it is only slow, raise deadline_seconds")


@contextmanager
def calling(name: str) -> Iterator[None]:
    """Turns a failed call into an error that says which party failed, and why."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        if (status := error.code()) is StatusCode.DEADLINE_EXCEEDED:
            raise late(name) from error
        if status in _UNREACHABLE:
            raise LostError(f"{name} cannot be reached: {error.details()}") from error
        message = f"{name}: {error.details()}"
        raise (LostError(message) if status is StatusCode.ABORTED else RefusedError(message, status)) from error


async def each_within[Message](seconds: float, messages: AsyncIterable[Message], sender: str) -> AsyncIterator[Message]:
    """A deadline for each message, so that a stream may be as long as it stays alive."""
    remaining = aiter(messages)
    while True:
        try:
            async with asyncio.timeout(seconds):
                message = await anext(remaining)
        except StopAsyncIteration:
            return
        except TimeoutError as error:
            raise late(sender) from error
        yield message
