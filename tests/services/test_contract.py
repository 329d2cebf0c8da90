"""One contract for every attack and defence, built in or not."""

from pathlib import Path

import pytest

from command import read_result, splitrange
from splitrange.catalogue import KINDS
from splitrange.settings.plugins import kind_of
from splitrange_orchestrator.runner.contract import Contract

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE_NAMES = [f"{file}:{file.stem.title().replace('_', '')}" for file in sorted(EXAMPLES.glob("*.py"))]
FAULTY = """
import os
import torch
from splitrange.defences.reply import ReplyDefence
from splitrange.extraction.emgan import Emgan

class Unseeded(Emgan):
    def next_query(self):
        torch.manual_seed(int.from_bytes(os.urandom(4)))
        images, labels = super().next_query()
        return type(super().next_query())(images + torch.rand_like(images), labels)

class Shy(Emgan):
    def surrogate(self):
        self.next_query()
        return super().surrogate()

class Trusting(Emgan):
    def learn(self, query, activation, gradient):
        super().learn(query, activation, gradient.clone())

class EmptyHanded(Emgan):
    def surrogate(self):
        return None

class OtherShape(Emgan):
    def surrogate(self):
        return torch.nn.Linear(2, 2)

class Forgetful(Emgan):
    def __init__(self, options, knowledge):
        global steps
        super().__init__(options, knowledge)
        steps = 0
    def learn(self, query, activation, gradient):
        global steps
        steps += 1
        super().learn(query, activation, None if gradient is None or steps > 2 else gradient)

class FirstCome(ReplyDefence):
    first = None
    def reply(self, batch, gradient):
        self.first = self.first or batch.client
        return gradient if batch.client == self.first else None
    def state_dict(self):
        return {"first": self.first}
    def load_state_dict(self, state):
        self.first = state["first"]

from splitrange.defences.client import ClientDefence

class Counting(ClientDefence):
    batches = 0
    def on_gradients(self, step):
        self.batches += 1

class HalfSaved(Counting):
    def on_gradients(self, step):
        super().on_gradients(step)
        for _, gradient in step.weights_and_gradients():
            gradient /= self.batches
    def state_dict(self):
        return {"batches": self.batches}
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    file = tmp_path_factory.mktemp("plugins") / "faulty.py"
    file.write_text(FAULTY)
    return file


async def breaches(name, services):
    findings = [finding async for finding in Contract(kind_of(name), name).findings(services.endpoints)]
    assert findings
    assert not any(finding.note for finding in findings)
    return [finding.breach for finding in findings if finding.breach]


@pytest.mark.parametrize(
    "name", [*(name for kind in KINDS for name in kind.built_in), *EXAMPLE_NAMES], ids=lambda it: it.split(":")[-1]
)
async def test_it_keeps_the_contract(services, name):
    assert await breaches(name, services) == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Unseeded", "differently in a second run"),
        ("Shy", "differently in a second run"),
        ("Trusting", "'NoneType' object has no attribute 'clone' (faulty.py, line 20)"),
        ("EmptyHanded", "no surrogate"),
        ("OtherShape", "layer7"),
        ("Forgetful", "differently after a checkpoint"),
        ("HalfSaved", "differently after a checkpoint"),
        ("FirstCome", "differently in another order"),
    ],
)
async def test_the_contract_catches(services, faulty, name, words):
    assert words in " ".join(await breaches(f"{faulty}:{name}", services))


def test_the_command_checks_a_users_file_and_fails_on_a_breach(faulty):
    command = splitrange("check", "faulty.py:Trusting", cwd=faulty.parent)
    assert command.status == 1
    assert [line.split()[0] for line in command.out.splitlines()[:4]] == ["kept", "kept", "kept", "broken"]


def test_the_command_names_the_step_that_a_plugin_with_state_needs(faulty):
    command = splitrange("check", "faulty.py:Counting", cwd=faulty.parent)
    assert command.status == 0
    assert "Counting keeps batches; give Counting state_dict and load_state_dict" in command.out


def test_such_a_plugin_costs_a_run_its_checkpoints_and_no_client(services, faulty, tmp_path):
    printed = services.run(tmp_path, {"defence.client": f"{faulty}:Counting", "checkpoint.seconds": 0})
    assert "This run takes no checkpoints" in printed
    assert read_result(tmp_path)["absences"] == {}
