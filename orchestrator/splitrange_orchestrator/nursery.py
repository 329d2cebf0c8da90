"""The process that local services are forked from: `python -m splitrange_orchestrator.nursery [CODE]...`.

Importing torch once and forking costs each service a small part of the time and memory of a fresh interpreter.
It reads one line of orders, and writes a line when a service listens and when one exits. Its standard input
stays open for as long as the orchestrator lives, so no service outlives that, however it ends.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import wait
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from splitrange_services.environment import spare_full_collections
from splitrange_services.parties import SERVICE_CLASSES, role_of
from splitrange_services.security.certificates import Credentials

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_ANY_PORT = "127.0.0.1:0"


def main() -> None:
    spare_full_collections()
    for name in ("splitrange_services.host", *SERVICE_CLASSES.values(), *sys.argv[1:]):
        resolve_name(name)
    resolve_name("torch.fx.experimental.symbolic_shapes")  # the first backward pass would import it in every service
    gc.freeze()  # a collection would touch, and so copy, every shared page
    orders = json.loads(sys.stdin.readline())
    lifeline = os.dup(_STDIN)
    context = multiprocessing.get_context("fork")
    services = [context.Process(target=_run, args=(order, lifeline), name=order["name"]) for order in orders]
    for service in services:
        service.start()
    running = {service.sentinel: service for service in services}
    while lifeline not in (ready := wait([lifeline, *running])):
        for sentinel in set(running).intersection(ready):
            service = running.pop(sentinel)
            service.join()
            _tell(_STDOUT, name=service.name, exit_code=service.exitcode)
    # Services keep nothing that is worth saving, and a frozen one would ignore anything gentler.
    for service in running.values():
        service.kill()
    for service in running.values():
        service.join()
    os._exit(0)  # unloading torch takes most of a second


def _run(order: dict[str, Any], lifeline: int) -> None:
    from splitrange_services.host import serve  # `main` has loaded it

    events = os.dup(_STDOUT)
    log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in (_STDOUT, _STDERR):
        os.dup2(log, stream)
    os.nice(order["niceness"])
    threading.Thread(target=_die_at_end_of, args=(lifeline,), daemon=True).start()

    def on_listening(address: str, metrics_address: str) -> None:
        _tell(events, name=order["name"], address=address, metrics_address=metrics_address)
        os.close(events)  # so that the orchestrator sees the pipe close if the nursery dies

    role = role_of(order["name"])
    assert role is not None
    credentials = Credentials.load(Path(order["credentials"]), role)
    asyncio.run(serve(role, credentials, _ANY_PORT, _ANY_PORT, order["threads"], on_listening=on_listening))


def _die_at_end_of(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _tell(descriptor: int, **event: object) -> None:
    # One short write, which a pipe never interleaves with another.
    os.write(descriptor, f"{json.dumps(event)}\n".encode())


if __name__ == "__main__":
    main()
