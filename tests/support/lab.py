"""Containers without an engine: each is a process with its own network namespace, user and root file system.

Every address is on a bridge made here, inside a namespace that has no route out.
"""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

import psutil

from command import PATIENCE_SECONDS
from dockerfile import stages
from tools import ROOT, lacking, output_of, program

IMAGE = dict(stages()[-1])
PROGRAMS = [Path(sys.executable).parent, ROOT / "docker", "/usr/bin", "/usr/sbin"]
SOURCE = [ROOT / folder for folder in ("src", "protos", "services", "orchestrator", "docker")]


@dataclass
class Container:
    """`mounts` maps a path inside to (the path outside, whether it is read-only)."""

    name: str
    command: list
    user: str
    environment: dict = field(default_factory=dict)
    mounts: dict = field(default_factory=dict)
    capabilities: list = field(default_factory=list)
    addresses: dict = field(default_factory=dict)


class Lab(ExitStack):
    def __init__(self, folder):
        super().__init__()
        if os.geteuid() != 0:
            lacking("network namespaces need root")
        self.folder = folder
        self.containers, self.processes = {}, {}
        self._prefix = f"splitrange-{secrets.token_hex(3)}"
        self._networks = []

    def __enter__(self):
        super().__enter__()
        self._add_namespace("switch")
        return self

    def _namespace(self, name):
        return f"{self._prefix}-{name}"

    def _add_namespace(self, name):
        output_of("ip", "netns", "add", self._namespace(name))
        self.callback(output_of, "ip", "netns", "delete", self._namespace(name))
        self._ip(name, "link set lo up")

    def _ip(self, name, *commands):
        output_of("ip", "-n", self._namespace(name), "-batch", "-", input="\n".join(commands) + "\n")

    def add(self, container, networks):
        self.containers[container.name] = container
        self._add_namespace(container.name)
        host = len(self.containers) + 1
        for network in networks:
            if network not in self._networks:
                self._networks.append(network)
                self._ip("switch", f"link add net{len(self._networks)} up type bridge")
            number = self._networks.index(network) + 1
            container.addresses[network] = f"10.99.{number}.{host}"
            peer = f"peer eth{number} netns {self._namespace(container.name)}"
            self._ip("switch", f"link add n{number}h{host} up master net{number} type veth {peer}")
            self._ip(container.name, f"addr add 10.99.{number}.{host}/24 dev eth{number}", f"link set eth{number} up")

    def directory(self, name, owner=0):
        if not (path := self.folder / "volumes" / name).exists():
            path.mkdir(parents=True)
            os.chown(path, owner, owner)
        return path

    def give_file(self, name, path, text):
        (file := self.directory(f"{name}-etc") / Path(path).name).write_text(text)
        self.containers[name].mounts[path] = file, True

    def on_network_of(self, name, tool, *arguments, **options):
        return output_of("ip", "netns", "exec", self._namespace(name), program(tool), *arguments, **options)

    def _inside(self, name, command):
        container = self.containers[name]
        words = [program("ip"), "netns", "exec", self._namespace(name), program("bwrap")]
        words += ["--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev", "/dev"]
        words += ["--perms", "1777", "--tmpfs", "/tmp", "--chmod", "1777", "/dev/shm", "--clearenv"]
        for path in dict.fromkeys(["/usr", "/bin", "/lib", "/lib64", "/sys", sys.base_prefix, sys.prefix, *SOURCE]):
            words += ["--dir", path, "--ro-bind-try", path, path]
        for target, (source, is_read_only) in container.mounts.items():
            words += ["--dir", Path(target).parent, "--ro-bind" if is_read_only else "--bind", source, target]
        environment = dict(pair.split("=") for pair in IMAGE["ENV"].split()) | container.environment
        for key, value in (environment | {"PATH": ":".join(map(str, PROGRAMS))}).items():
            words += ["--setenv", key, value]
        words += ["--dir", IMAGE["WORKDIR"], "--chdir", IMAGE["WORKDIR"], "--remount-ro", "/"]
        user, _, group = container.user.partition(":")
        allowed = "".join(f",+{capability.lower()}" for capability in container.capabilities)
        words += ["setpriv", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{allowed}"]
        return list(map(str, [*words, f"--reuid={user}", f"--regid={group or user}", "--clear-groups", *command]))

    def start(self, name):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(self._inside(name, self.containers[name].command), stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        self.processes[name] = process

    def terminate(self, name):
        """As an eviction does. Gives the exit status."""
        psutil.Process(self.processes[name].pid).children(recursive=True)[-1].terminate()
        return self.processes[name].wait(PATIENCE_SECONDS)

    def log_of(self, name):
        return (self.folder / f"{name}.log").read_text()

    def require_success(self, name):
        assert self.processes[name].wait(PATIENCE_SECONDS) == 0, self.log_of(name)

    def execute(self, name, *command):
        return subprocess.run(self._inside(name, command), capture_output=True, text=True, timeout=60)

    def fetch(self, name, url, **query):
        fetched = self.execute(name, "curl", "-sS", "--max-time", "30", f"{url}?{urlencode(query)}")
        assert fetched.returncode == 0, fetched.stderr
        return json.loads(fetched.stdout)

    def reachable_from(self, name, ports):
        """Which (container, port) pairs take a connection from this one, at any of their addresses."""
        targets = [
            (other.name, address, port)
            for other in self.containers.values()
            for address in other.addresses.values()
            for port in ports
            if other.name != name
        ]
        probe = self.execute(name, "python", "-c", _PROBE, json.dumps(targets))
        assert probe.returncode == 0, probe.stderr
        return set(map(tuple, json.loads(probe.stdout)))


_PROBE = """
import json, socket, sys
from concurrent.futures import ThreadPoolExecutor

def is_open(target):
    with socket.socket() as connection:
        connection.settimeout(10)
        return connection.connect_ex(tuple(target[1:])) == 0

targets = json.loads(sys.argv[1])
print(json.dumps([it[::2] for it, yes in zip(targets, ThreadPoolExecutor(32).map(is_open, targets)) if yes]))
"""
