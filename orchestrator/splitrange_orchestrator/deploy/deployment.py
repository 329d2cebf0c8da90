"""What Compose and Kubernetes share: the checked request, the containers' commands, and their configuration."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Self

import tomli_w

from splitrange.catalogue import ATTACK
from splitrange.data.sources.auxiliary import SHAPES
from splitrange.data.sources.downloads import DOWNLOADS
from splitrange.data.sources.load import NAMED_SOURCES
from splitrange.preflight.counts import all_clients
from splitrange.settings.loading import flatten, with_values
from splitrange.settings.plugin_keys import with_files_moved
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings
from splitrange.settings.section import HUB, is_plugin
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.experiment.prepare import read_and_check
from splitrange_orchestrator.experiment.request import PATH_KEYS, read_request
from splitrange_orchestrator.experiment.schedule import servers_of
from splitrange_orchestrator.launch.endpoints import EndpointOptions
from splitrange_services.parties import client_names, role_of

IMAGE = f"splitrange:{version('splitrange')}"
USER_ID = 10001
GRPC_PORT, METRICS_PORT = 7000, 9100
RESTARTS = 6
CREDENTIALS, CONFIG, DATA, PLUGINS, RUNS = "/credentials", "/config", "/data", "/plugins", "/work/runs"

# Long enough for an evicted orchestrator to get another node, and its volume.
_LEASE_SECONDS = 1800
# Leaves room for a suffix and a Pod's index within the 63 characters of a DNS label.
_NAME = r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?"
_NO_HUB = (
    f"the services of a deployment cannot reach a model named {HUB}…; "
    "name a function that builds it from its configuration, and give its weights as a file"
)


@dataclass(frozen=True)
class Deployment:
    name: str
    settings: Settings
    image: str
    cores: int
    gpus: int

    @classmethod
    def of(
        cls,
        source: str,
        assignments: Sequence[str],
        more_problems: Sequence[str],
        *,
        name: str | None,
        image: str | None,
        cores: int,
        gpus: int,
    ) -> Self:
        request = read_request(source, assignments)
        name = request.name if name is None else name
        if any(str(request.values.get(key)).startswith(HUB) for key in ("model.name", *PATH_KEYS)):
            more_problems = [*more_problems, _NO_HUB]
        settings = read_and_check(request, [*naming_problems(name, image), *more_problems], runs_here=False).settings
        return cls(name, settings, image or usual_image(gpus), cores, gpus)

    @property
    def servers(self) -> list[str]:
        return servers_of(self.settings)

    @property
    def clients(self) -> list[str]:
        """The attacker is one of them. They are all deployed alike, so no manifest says which."""
        return client_names(all_clients(self.settings))

    @property
    def inputs(self) -> dict[str, Path]:
        """The files and folders that only the orchestrator may read, by their key."""
        values = flatten(self.settings.model_dump())
        keys = (key for key, words in PATH_KEYS.items() if values[key] not in words and key != "attack.auxiliary")
        return {key: Path(values[key]) for key in keys}

    @property
    def downloads_data(self) -> bool:
        return not DOWNLOADS.keys().isdisjoint(
            [self.settings.data.source, self._auxiliary, self.settings.inversion.proxy]
        )

    @property
    def _auxiliary(self) -> str:
        attack = self.settings.attack
        return attack.auxiliary if is_plugin(attack.name) or needs_of(ATTACK, attack.name).auxiliary_images else SHAPES

    def gpus_of(self, role: str) -> int:
        """With `auto`, the orchestrator scores on its CPU and leaves the GPUs to training."""
        scores_on_gpu = role == "orchestrator" and self.settings.train.device.startswith("cuda")
        inverts = role == "aggregator" and self.settings.attacks_updates
        return self.gpus if role in ("split-server", "client") or scores_on_gpu or inverts else 0

    def serve_arguments(self, party: str, metrics_host: str) -> list[str]:
        return [
            *("serve", str(role_of(party)), f"--credentials={CREDENTIALS}", f"--listen=0.0.0.0:{GRPC_PORT}"),
            *(f"--metrics={metrics_host}:{METRICS_PORT}", f"--threads={self.cores}", f"--lease={_LEASE_SECONDS}"),
            *["--gpu"] * bool(self.gpus_of(str(role_of(party)))),
        ]

    def run_arguments(self, metrics_host: str, launch: str) -> list[str]:
        settings, services = f"{CONFIG}/{self.name}.toml", f"{CONFIG}/_services.toml"
        return [
            "run",
            settings,
            f"--services={services}",
            f"--metrics={metrics_host}:{METRICS_PORT}",
            f"--launch={launch}",
        ]

    def config_files(
        self,
        host_of: Callable[[str], str],
        options: EndpointOptions,
        inputs: dict[str, PurePosixPath],
        mounted: Callable[[Path], PurePosixPath],
    ) -> dict[str, str]:
        """For the orchestrator alone: they hold the seed and the attack.

        `mounted` says where a plug-in's file, or one of auxiliary images, is in a container.
        """
        addresses = {party: f"{host_of(party)}:{GRPC_PORT}" for party in self.servers + self.clients}
        endpoints = {"credentials": CREDENTIALS, **options.model_dump(exclude_defaults=True), **addresses}
        moved = with_files_moved(flatten(self.settings.model_dump()), mounted)
        if self._auxiliary not in (SHAPES, *NAMED_SOURCES):
            moved["attack.auxiliary"] = str(mounted(Path(self._auxiliary)))
        settings = with_values(self.settings, moved | {key: str(path) for key, path in inputs.items()})
        return {f"{self.name}.toml": to_toml(settings), "_services.toml": tomli_w.dumps(endpoints)}


def usual_image(gpus: int) -> str:
    return IMAGE + ("-cuda" if gpus else "")


def naming_problems(name: str, image: str | None) -> Iterator[str]:
    yield from mismatch("--name", name, _NAME, "up to 40 small letters, digits and hyphens, beginning with a letter")
    yield from mismatch(
        "--image", image, r"[A-Za-z0-9][A-Za-z0-9._/:@-]*", "an image's name, such as team/splitrange:1"
    )


def mismatch(option: str, value: str | None, pattern: str, wanted: str) -> Iterator[str]:
    if value is not None and not re.fullmatch(pattern, value):
        yield f"{option} = {value!r} cannot be used; give {wanted}"
