"""The process that services and runs are forked from: `python -m splitrange_orchestrator.launch.forkserver CODE...`.

Importing torch once and forking costs each child a small part of the time and memory of a fresh interpreter. Each line
that it reads orders a child, in the place of any of that name. A child may write one line of news, and it writes one
when a child exits. Its standard input stays open for as long as its parent lives, and no child outlives that.
"""

import asyncio
import ctypes
import gc
import json
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pkgutil import resolve_name
from typing import Any, NoReturn

from splitrange_services.parties import SERVICE_CLASSES, role_of
from splitrange_services.runtime.tuning import gc_disabled, tune_process
from splitrange_services.security.certificates import Credentials

STDIN, STDOUT, _STDERR = 0, 1, 2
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
    take_orders()


def take_orders() -> NoReturn:
    _die_with_parent()
    running: dict[str, BaseProcess] = {}
    orders = os.fdopen(STDIN, "rb", buffering=0)  # a buffered line would not wake `wait`
    while True:
        ready = wait([STDIN, *(child.sentinel for child in running.values())])
        for name in [name for name, child in running.items() if child.sentinel in ready]:
            (child := running.pop(name)).join()
            _tell(STDOUT, ticket=child.name, exit_code=child.exitcode)
        if STDIN in ready:
            if not (line := orders.readline()).endswith(b"\n"):
                break
            order = json.loads(line)
            _kill([running[order["name"]]] if order["name"] in running else [])
            child = multiprocessing.get_context("fork").Process(None, _run, order["ticket"], (order, os.getpid()))
            child.start()
            running[order["name"]] = child
    _kill(list(running.values()))
    os._exit(0)  # unloading torch takes most of a second


def run_service(tell: Callable[..., None], name: str, credentials: list[str], threads: int, niceness: int) -> None:
    from splitrange_services.runtime.serve import serve  # `main` has loaded it

    def on_listening(address: str, metrics_address: str) -> None:
        tell(address=address, metrics_address=metrics_address)

    os.nice(niceness)
    role, identity = role_of(name), Credentials(*map(str.encode, credentials))
    assert role is not None
    asyncio.run(serve(role, identity, _ANY_PORT, _ANY_PORT, threads, on_listening=on_listening))


def _kill(children: list[BaseProcess]) -> None:
    """Services keep nothing that is worth saving, and a frozen one would ignore anything gentler."""
    for child in children:
        child.kill()
    for child in children:
        child.join()


def _run(order: dict[str, Any], forkserver: int) -> None:
    _die_with_parent()
    if os.getppid() != forkserver:
        return
    events = os.dup(STDOUT)
    log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in (STDOUT, _STDERR):
        os.dup2(log, stream)

    def tell(**news: object) -> None:
        _tell(events, ticket=order["ticket"], **news)
        os.close(events)  # so that the parent sees the pipe close if the forkserver dies

    resolve_name(order["call"])(tell, **order["arguments"])


def _die_with_parent() -> None:
    """By the kernel's hand, which also reaches a process that is frozen."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _tell(descriptor: int, **event: object) -> None:
    # One short write, which a pipe never interleaves with another.
    os.write(descriptor, f"{json.dumps(event)}\n".encode())


if __name__ == "__main__":
    main()
