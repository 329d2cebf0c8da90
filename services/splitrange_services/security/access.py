"""The trust table, as the one role that may call each gRPC service. Whatever is not listed is refused."""

from typing import Any

import grpc

from splitrange_services.parties import Role, role_of

type Context = grpc.aio.ServicerContext[Any, Any]

_CALLERS = {
    "splitrange.v1.SplitServer": Role.CLIENT,
    "splitrange.v1.Aggregator": Role.CLIENT,
    "splitrange.v1.KeyService": Role.AGGREGATOR,
    "splitrange.v1.Control": Role.ORCHESTRATOR,
    "splitrange.v1.Keeping": Role.ORCHESTRATOR,
    "splitrange.v1.Lease": Role.ORCHESTRATOR,
    "splitrange.v1.SplitServerControl": Role.ORCHESTRATOR,
    "splitrange.v1.AggregatorControl": Role.ORCHESTRATOR,
    "splitrange.v1.KeyServiceControl": Role.ORCHESTRATOR,
    "splitrange.v1.ClientControl": Role.ORCHESTRATOR,
    "splitrange.v1.Referee": Role.ORCHESTRATOR,
    "splitrange.v1.SplitServerReferee": Role.ORCHESTRATOR,
    "splitrange.v1.AggregatorReferee": Role.ORCHESTRATOR,
    "splitrange.v1.ClientReferee": Role.ORCHESTRATOR,
}
_OPEN_TO_EVERY_ROLE = "grpc.health.v1.Health"


def caller(context: Context) -> str:
    """The name in the caller's certificate. No message says who sent it."""
    return b"".join(context.auth_context().get("x509_common_name", [])).decode()


def may_call(name: str, method: str) -> bool:
    role, service = role_of(name), method.split("/")[1]
    return role is not None and (service == _OPEN_TO_EVERY_ROLE or _CALLERS.get(service) is role)
