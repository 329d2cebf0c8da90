"""Real services in real processes, for tests that speak gRPC to them."""

from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import grpc
import pytest
import tomli_w
from typer.testing import CliRunner

from splitrange.defences.activation import defended_meta_half
from splitrange.models.halves import meta_halves
from splitrange_orchestrator.cli import app
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.round import train_and_average
from splitrange_orchestrator.federation.setups import build_setups
from splitrange_orchestrator.launch.cores import CoreShare
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.launch.launcher import open_launcher
from splitrange_orchestrator.results.folder import new_run_id
from splitrange_services.parties import Role, client_names
from splitrange_services.security.certificates import issue_credentials
from splitrange_services.transport.channels import dial
from splitrange_services.transport.tensors import specs_of

SMALL = {
    "model.width": 4,
    "data.train_samples": 240,
    "data.test_samples": 100,
    "data.size": 16,
    "clients.count": 3,
    "train.batch_size": 8,
    "train.steps_per_round": 3,
    "train.precision": "float32",
    "train.device": "cpu",
    "attack.start_round": 1,
    "attack.generators": 2,
    "attack.generator_width": 8,
    "attack.offline_steps": 3,
    "inversion.decoder_steps": 4,
    "inversion.decoder_search_steps": 2,
    "rounds": 2,
    "deadline_seconds": 120,
}


def assignments(changes):
    return [f"{key}={value}" for key, value in (SMALL | changes).items()]


@dataclass
class Run:
    experiment: object
    truth: GroundTruth
    schedule: Schedule
    setups: dict
    federation: Federation

    async def play(self, number):
        """What the round's calls returned, and the whole model afterwards."""
        played = await train_and_average(self.schedule.plan(number), self.federation)
        holders = [name for name in (Role.AGGREGATOR, Role.SPLIT_SERVER) if name in self.setups]
        return played, {name: it for holder in holders for name, it in (await self.half(holder, number)).items()}

    async def half(self, holder, number):
        spec = self.truth.spec
        half = defended_meta_half(spec, self.truth.defence) if holder == Role.AGGREGATOR else meta_halves(spec).server
        return await self.federation.fetch_model(holder, number, specs_of(half.state_dict()))


class Services:
    """Holds every party's certificate, so that a test can call as any of them."""

    def __init__(self, endpoints, credentials, folder):
        self.endpoints = endpoints
        self.credentials = credentials
        credentials["orchestrator"].save(folder / "keys")
        self.file = folder / "services.toml"
        self.file.write_text(tomli_w.dumps({"credentials": "keys", **endpoints.addresses}))

    def run(self, out, changes=None, source="demo", base=SMALL):
        settings = [f"--set={key}={value}" for key, value in (base | (changes or {})).items()]
        return self.command("run", source, f"--out={out}", *settings)

    def command(self, *words):
        """What `splitrange ... --services` prints. It runs in this process, which has imported torch already."""
        command = CliRunner().invoke(app, [*map(str, words), f"--services={self.file}"])
        assert (command.exit_code, command.stderr) == (0, ""), f"{command.stderr} {command.exception!r}"
        return command.stdout

    def channel(self, caller, callee):
        return dial(callee, self.endpoints.addresses[callee], self.credentials[caller])

    @asynccontextmanager
    async def configured(self, changes=None):
        experiment = prepare("demo", assignments(changes or {}))
        truth, schedule = GroundTruth.of(experiment), Schedule(experiment)
        addresses = {name: self.endpoints.addresses[name] for name in schedule.parties}
        setups = build_setups(experiment, truth, schedule, addresses)
        endpoints, deadline = Endpoints(addresses, self.endpoints.credentials), experiment.settings.deadline_seconds
        async with aclosing(Federation(new_run_id("test"), endpoints, deadline)) as federation:
            await federation.configure(setups)
            yield Run(experiment, truth, schedule, setups, federation)


@asynccontextmanager
async def start_services(logs, clients=16):
    names = ["split-server", "aggregator", "key-service", *client_names(clients)]
    credentials = issue_credentials(["orchestrator", "stranger", "client-999", *names])
    async with open_launcher(logs, "torchvision", "timm") as launcher:
        endpoints = launcher.endpoints_of(dict.fromkeys(names, CoreShare(1, 0)), credentials)
        await launcher.start_all()
        yield Services(endpoints, credentials, logs)


async def refusal(call):
    """The status and message of a call that must fail."""
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await (call if hasattr(call, "__await__") else read_all(call))
    return failure.value.code().name, failure.value.details()


async def read_all(call):
    return [message async for message in call]
