"""An experiment as a Compose project.

A container that listens on every address can be reached from all of its networks. So metrics and Prometheus's own
page are bound to a name that exists on one network only, and no client is on any of those.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path, PurePosixPath

from splitrange.data.images import sheets
from splitrange.errors import InputError
from splitrange_orchestrator.deploy import monitoring
from splitrange_orchestrator.deploy.deployment import (
    CONFIG,
    CREDENTIALS,
    DATA,
    METRICS_PORT,
    PLUGINS,
    RESTARTS,
    RUNS,
    Deployment,
)
from splitrange_orchestrator.deploy.files import Document, Files, to_yaml
from splitrange_orchestrator.launch.endpoints import EndpointOptions
from splitrange_services.parties import role_of
from splitrange_services.security.certificates import AUTHORITY_VOLUME

_CONFINED = {"read_only": True, "tmpfs": ["/tmp"], "cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
_PROMETHEUS_HOST = "prometheus-web"
_NETWORKS = {
    "split-server": ["federation"],
    "aggregator": ["federation", "keys"],
    "key-service": ["keys"],
    "client": ["federation"],
    "orchestrator": ["federation", "keys"],
}


def find_checkout() -> Path | None:
    """The source that the image is built from, if splitrange is running from it."""
    root = Path(__file__).resolve().parents[3]
    return root if (root / "docker" / "Dockerfile").is_file() else None


@dataclass(frozen=True)
class ComposeProject:
    """`checkout` is where to build the image, or `None` to use one that exists."""

    deployment: Deployment
    out: Path
    checkout: Path | None
    plugins: Path | None = None
    grafana_port: int = monitoring.GRAFANA_PORT
    prometheus_port: int = monitoring.PROMETHEUS_PORT

    def files(self) -> Files:
        if absent := [f"{key} = {path}" for key, path in self.deployment.inputs.items() if not path.exists()]:
            raise InputError(*(f"{said}, but there is no such file to mount" for said in absent))
        inputs = {key: _mount_of(key, path)[2] for key, path in self.deployment.inputs.items()}
        options = EndpointOptions(relay_client_metrics=True, dashboard=f"http://127.0.0.1:{self.grafana_port}")
        targets = [f"{_metrics_host(party)}:{METRICS_PORT}" for party in self._scraped]
        folders = {
            "orchestrator": self.deployment.config_files(lambda party: party, options, inputs, self._mounted),
            "prometheus": monitoring.prometheus_files({"static_configs": [{"targets": targets}]}),
            "grafana": monitoring.grafana_files(_PROMETHEUS_HOST),
        }
        return {
            "compose.yaml": to_yaml(self._project()),
            # If Docker had to make this folder it would be root's, and so would the results.
            "runs/.gitignore": "*\n!.gitignore\n",
            **{f"compose/{folder}/{name}": text for folder, files in folders.items() for name, text in files.items()},
        }

    @property
    def _scraped(self) -> list[str]:
        return [*self.deployment.servers, "orchestrator"]

    def _mounted(self, file: Path) -> PurePosixPath:
        if not (self.plugins and file.resolve().is_relative_to(self.plugins.resolve())):
            raise InputError(f"{file} would be in no container; name a folder that holds it with --plugins")
        return PurePosixPath(PLUGINS, file.resolve().relative_to(self.plugins.resolve()))

    def _project(self) -> Document:
        served = self.deployment.servers + self.deployment.clients
        holders = [*served, "orchestrator", AUTHORITY_VOLUME]
        services = {
            "certificates": self._certificates(holders),
            **{party: self._service(party) for party in served},
            "orchestrator": self._orchestrator(served),
            "prometheus": self._prometheus(),
            "grafana": self._grafana(),
        }
        networks = dict.fromkeys(name for service in services.values() for name in service.get("networks", []))
        return {
            "name": f"splitrange-{self.deployment.name}",
            "services": services,
            "networks": {name: {"internal": name not in ("dashboard", "download")} for name in networks},
            "volumes": {name: {} for name in [*map(_credentials_volume, holders), "prometheus", "grafana"]},
        }

    def _image(self) -> Document:
        return {"image": self.deployment.image} | ({"pull_policy": "never"} if self.checkout else {})

    def _certificates(self, parties: Iterable[str]) -> Document:
        building = {}
        if self.checkout:
            context = _literal(os.path.relpath(self.checkout, self.out.resolve()))
            arguments = {"TORCH": "cuda" if self.deployment.gpus else "cpu"}
            build = {"context": context, "dockerfile": "docker/Dockerfile", "args": arguments}
            building = {"build": build, "pull_policy": "build"}
        return {
            **self._image(),
            **building,
            "command": ["certificates", f"--out={CREDENTIALS}", "--volumes"],
            "user": "0",  # a new volume is root's
            "network_mode": "none",
            "volumes": [f"{_credentials_volume(party)}:{CREDENTIALS}/{party}" for party in parties],
            **_CONFINED,
        }

    def _party(self, party: str) -> Document:
        role = str(role_of(party))
        networks: Document = {name: {} for name in _NETWORKS[role]}
        if party in self._scraped:
            networks[f"metrics-{party}"] = {"aliases": [_metrics_host(party)]}
        volumes: list[object] = [f"{_credentials_volume(party)}:{CREDENTIALS}:ro"]
        service = {**self._image(), "networks": networks, "volumes": volumes, **_CONFINED}
        service["restart"] = f"on-failure:{RESTARTS}"
        if self.plugins:
            volumes.append(_bind(_literal(str(self.plugins.resolve())), PLUGINS))
            service["environment"] = {"PYTHONPATH": PLUGINS}
        if gpus := self.deployment.gpus_of(role):
            device = {"driver": "nvidia", "count": gpus, "capabilities": ["gpu"]}
            service["deploy"] = {"resources": {"reservations": {"devices": [device]}}}
        return service

    def _service(self, party: str) -> Document:
        host = _metrics_host(party) if party in self._scraped else "127.0.0.1"
        return self._party(party) | {
            "command": self.deployment.serve_arguments(party, host),
            "depends_on": {"certificates": {"condition": "service_completed_successfully"}},
            "healthcheck": _healthcheck("bash", "-c", f"exec 3<>/dev/tcp/{host}/{METRICS_PORT}"),
            "attach": False,
        }

    def _orchestrator(self, served: list[str]) -> Document:
        service = self._party("orchestrator")
        service["volumes"] += [_bind("./compose/orchestrator", CONFIG), _bind("./runs", RUNS) | {"read_only": False}]
        for source, target, _ in starmap(_mount_of, self.deployment.inputs.items()):
            service["volumes"].append(_bind(_literal(str(source)), str(target)))
        if self.deployment.downloads_data:
            service["networks"]["download"] = {}
        return service | {
            # Root for as long as it takes to become the user who owns the results' folder on the host.
            "entrypoint": ["as-owner-of", RUNS, "splitrange"],
            "user": "0",
            "cap_add": ["SETUID", "SETGID"],
            "command": self.deployment.run_arguments(_metrics_host("orchestrator"), "compose"),
            "depends_on": {name: {"condition": "service_healthy"} for name in [*served, "prometheus", "grafana"]},
            "stop_grace_period": "20s",
        }

    def _prometheus(self) -> Document:
        networks: Document = {"dashboard": {"aliases": [_PROMETHEUS_HOST]}}
        ready = f"http://{_PROMETHEUS_HOST}:{monitoring.PROMETHEUS_PORT}/-/ready"
        return {
            "image": monitoring.PROMETHEUS_IMAGE,
            "command": monitoring.prometheus_arguments(_PROMETHEUS_HOST),
            "networks": networks | {f"metrics-{party}": {} for party in self._scraped},
            "ports": [f"127.0.0.1:{self.prometheus_port}:{monitoring.PROMETHEUS_PORT}"],
            "volumes": [
                _bind("./compose/prometheus", monitoring.PROMETHEUS_CONFIG),
                f"prometheus:{monitoring.PROMETHEUS_DATA}",
            ],
            "healthcheck": _fetches(ready),
            "attach": False,
            **_CONFINED,
        }

    def _grafana(self) -> Document:
        return {
            "image": monitoring.GRAFANA_IMAGE,
            "environment": monitoring.GRAFANA_ENVIRONMENT,
            "networks": {"dashboard": {}},
            "ports": [f"127.0.0.1:{self.grafana_port}:{monitoring.GRAFANA_PORT}"],
            "volumes": [_bind("./compose/grafana", monitoring.GRAFANA_CONFIG), f"grafana:{monitoring.GRAFANA_DATA}"],
            "depends_on": {"prometheus": {"condition": "service_healthy"}},
            "healthcheck": _fetches(f"http://127.0.0.1:{monitoring.GRAFANA_PORT}/api/health"),
            "attach": False,
            **_CONFINED,
        }


def _metrics_host(party: str) -> str:
    return f"{party}-metrics"


def _credentials_volume(party: str) -> str:
    return f"credentials-{party}"


def _literal(text: str) -> str:
    """Compose would expand a `$` even inside quotes."""
    return text.replace("$", "$$")


def _mount_of(key: str, path: Path) -> tuple[Path, PurePosixPath, PurePosixPath]:
    """What is mounted, where, and the key's value there. A CSV comes with its folder, which holds the images."""
    target = PurePosixPath(DATA, "images" if key == "data.source" else key.replace(".", "-"))
    if path.suffix.lower() in sheets.SUFFIXES:
        return path.parent, target, target / path.name
    if path.is_file() and path.suffix[1:].isalnum():
        target = target.with_suffix(path.suffix)
    return path, target, target


def _bind(source: str, target: str) -> Document:
    return {"type": "bind", "source": source, "target": target, "read_only": True}


def _healthcheck(*command: str) -> Document:
    return {"test": ["CMD", *command], "interval": "3s", "timeout": "10s", "start_period": "5m"}


def _fetches(address: str) -> Document:
    # Docker hands the host's proxy to containers, and these addresses are not behind it.
    return _healthcheck("wget", "-q", "-Y", "off", "-O", "/dev/null", address)
