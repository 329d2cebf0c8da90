"""The process that local services are forked from: `python -m splitrange_orchestrator.launch.forkserver [CODE]...`.

Importing torch once and forking costs each service a small part of the time and memory of a fresh interpreter.
Each line that it reads orders a service, in the place of any of that name. It writes a line when a service listens
and when one exits. Its standard input stays open for as long as the orchestrator lives, and no service outlives that.
"""

import asyncio
import ctypes
import gc
import json
import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pkgutil import resolve_name
from typing import Any

from splitrange_services.parties import SERVICE_CLASSES, role_of
from splitrange_services.runtime.tuning import gc_disabled, tune_process
from splitrange_services.security.certificates import Credentials

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_ANY_PORT = "127.0.0.1:0"
_PR_SET_PDEATHSIG = 1


def main() -> None:
    _die_with_parent()
    tune_process()
    with gc_disabled():
        for name in ("splitrange_services.runtime.serve", *SERVICE_CLASSES.values(), *sys.argv[1:]):
            resolve_name(name)
        resolve_name("torch._dynamo")  # the first optimiser would import it in every service
        gc.freeze()  # a collection would touch, and so copy, every shared page
    running: dict[str, BaseProcess] = {}
    orders = os.fdopen(_STDIN, "rb", buffering=0)  # a buffered line would not wake `wait`
    while True:
        ready = wait([_STDIN, *(service.sentinel for service in running.values())])
        for name in [name for name, service in running.items() if service.sentinel in ready]:
            (service := running.pop(name)).join()
            _tell(_STDOUT, ticket=service.name, exit_code=service.exitcode)
        if _STDIN in ready:
            if not (line := orders.readline()).endswith(b"\n"):
                break
            order = json.loads(line)
            _kill([running[order["name"]]] if order["name"] in running else [])
            service = multiprocessing.get_context("fork").Process(None, _run, order["ticket"], (order, os.getpid()))
            service.start()
            running[order["name"]] = service
    _kill(list(running.values()))
    os._exit(0)  # unloading torch takes most of a second


def _kill(services: list[BaseProcess]) -> None:
    """Services keep nothing that is worth saving, and a frozen one would ignore anything gentler."""
    for service in services:
        service.kill()
    for service in services:
        service.join()


def _run(order: dict[str, Any], forkserver: int) -> None:
    _die_with_parent()
    if os.getppid() != forkserver:
        return
    from splitrange_services.runtime.serve import serve  # `main` has loaded it

    events = os.dup(_STDOUT)
    log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in (_STDOUT, _STDERR):
        os.dup2(log, stream)
    os.nice(order["niceness"])

    def on_listening(address: str, metrics_address: str) -> None:
        _tell(events, ticket=order["ticket"], address=address, metrics_address=metrics_address)
        os.close(events)  # so that the orchestrator sees the pipe close if the forkserver dies

    role = role_of(order["name"])
    assert role is not None
    credentials = Credentials(*map(str.encode, order["credentials"]))
    asyncio.run(serve(role, credentials, _ANY_PORT, _ANY_PORT, order["threads"], on_listening=on_listening))


def _die_with_parent() -> None:
    """By the kernel's hand, which also reaches a process that is frozen."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _tell(descriptor: int, **event: object) -> None:
    # One short write, which a pipe never interleaves with another.
    os.write(descriptor, f"{json.dumps(event)}\n".encode())


if __name__ == "__main__":
    main()
