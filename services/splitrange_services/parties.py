"""The parties' names and addresses. A name is in its party's certificate, and the role follows from it."""

import re
from enum import StrEnum

from splitrange.errors import InputError


class Role(StrEnum):
    ORCHESTRATOR = "orchestrator"
    SPLIT_SERVER = "split-server"
    AGGREGATOR = "aggregator"
    KEY_SERVICE = "key-service"
    CLIENT = "client"


# Whose calls each role takes. Kubernetes's policies follow this; `security/access.py` narrows it down to methods.
CALLERS = {
    Role.ORCHESTRATOR: [],
    Role.SPLIT_SERVER: [Role.ORCHESTRATOR, Role.CLIENT],
    Role.AGGREGATOR: [Role.ORCHESTRATOR, Role.CLIENT],
    Role.KEY_SERVICE: [Role.ORCHESTRATOR, Role.AGGREGATOR],
    Role.CLIENT: [Role.ORCHESTRATOR],
}

SERVICE_CLASSES = {
    Role.SPLIT_SERVER: "splitrange_services.split_server.service:SplitServer",
    Role.AGGREGATOR: "splitrange_services.aggregator.service:Aggregator",
    Role.KEY_SERVICE: "splitrange_services.key_service.service:KeyService",
    Role.CLIENT: "splitrange_services.client.service:Client",
}


def client_names(count: int) -> list[str]:
    return [f"client-{number}" for number in range(count)]


def role_of(name: str) -> Role | None:
    if re.fullmatch(r"client-[0-9]+", name):
        return Role.CLIENT
    return next((role for role in Role if role == name and role is not Role.CLIENT), None)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 2**16):
        raise InputError(f"{address} is not an address; write HOST:PORT, such as 127.0.0.1:7000")
    return host, int(port)
