"""Naming a class of one's own in the settings. `test_contract.py` runs them."""

import tomllib

import pytest

from splitrange.catalogue import ATTACK
from splitrange.errors import InputError
from splitrange.settings.plugins import build, find
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.experiment.prepare import prepare

SOURCE = """
from __future__ import annotations
from pydantic import Field
from beside import LIMIT
from splitrange.catalogue import Needs
from splitrange.defences.client import ClientDefence
from splitrange.defences.reply import ReplyDefence
from splitrange.extraction.attack import ExtractionAttack
from splitrange.extraction.emgan import Emgan
from splitrange.settings.attack_options import EmganOptions
from splitrange.settings.section import Section

class Mine(Emgan):
    class Options(EmganOptions):
        boldness: float = Field(1, le=LIMIT)
        sides: tuple[int, int] = (1, 2)
    def __init__(self, options, knowledge):
        self.options = options

class Hungry(Mine):
    needs = Needs(real_samples=True)

class Clashing(Emgan):
    class Options(Section):
        samples: int = 7

class Demanding(Emgan):
    class Options(Section):
        wish: int

class Unfinished(ExtractionAttack):
    pass

class Server(ReplyDefence):
    class Options(Section):
        secret: int = 1

class Client(ClientDefence):
    class Options(Section):
        habit: int = 2

class Twin(Client):
    pass
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my plug-ins: é")
    # Saved as on Windows, under the name of a module that must stay Python's.
    (folder / "random.py").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "beside.py").write_text("LIMIT = 10")
    (folder / "broken.py").write_text("import not_installed")
    (folder / "run.toml").write_text('[attack]\nname = "random.py:Mine"\nboldness = 2\n')
    return folder


def test_a_file_is_found_from_the_settings_and_its_options_are_typed_set_and_written(folder, tmp_path):
    settings = prepare(str(folder / "run.toml"), ["attack.sides=[3,4]", "attack.generators=5"]).settings
    options = build(ATTACK, settings.attack.name, settings.attack, None).options
    assert (options.boldness, options.sides, options.generators) == (2, (3, 4), 5)
    (written := tmp_path / "settings.toml").write_text(to_toml(settings), "utf-8")
    assert tomllib.loads(to_toml(settings))["attack"]["name"] == f"{folder}/random.py:Mine"
    assert prepare(str(written), []).settings == settings


def test_a_changed_file_is_read_again(tmp_path):
    for answer in (1, 2):
        (file := tmp_path / "mine.py").write_text(
            f"import splitrange.extraction.emgan as e\nclass A(e.Emgan): x = {answer}"
        )
        assert find(ATTACK, f"{file}:A").x == answer


def test_a_module_can_be_named_too():
    assert prepare("demo", ["attack.name=splitrange.extraction.gan_me:GanMe"]).has_attack


def test_each_party_is_told_only_its_own_plug_ins_options(folder, monkeypatch):
    monkeypatch.chdir(folder)
    defence = prepare("demo", ["defence.reply=random.py:Server", "defence.client=dp,random.py:Client"]).settings.defence
    assert (defence.for_split_server().model_extra, defence.for_clients().model_extra) == ({"secret": 1}, {"habit": 2})
    assert defence.client == (f"{folder}/random.py:Client", "dp")


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("attack.name=absent.py:Mine attack.boldness=3", "there is no file"),
        ("attack.name=absent.module:Mine", "there is no module absent.module"),
        ("attack.name=broken.py:Mine", "raised ModuleNotFoundError: No module named 'not_installed'"),
        ("attack.name=random.py:Mien", "has no class Mien"),
        ("attack.name=random.py", "as file.py:Class"),
        ("attack.name=random.py:Server", "not derived from splitrange.extraction.attack.ExtractionAttack"),
        ("attack.name=random.py:Unfinished", "does not define learn, next_query, surrogate"),
        ("attack.name=random.py:Mine attack.boldness=11", "attack.boldness = 11: it must be less than or equal to 10"),
        ("attack.name=random.py:Mine attack.boldnes=1", "did you mean attack.boldness?"),
        ("attack.boldness=1", "attack.boldness is not a setting"),
        ("attack.name=random.py:Hungry", "learns from real images"),
        ("attack.name=splitrange.extraction.train_me:TrainMe", "learns from real images"),
        ("attack.name=random.py:Clashing", "adds attack.samples, which exists"),
        ("attack.name=random.py:Demanding", "attack.wish: it must be set"),
        ("defence.client=random.py:Client,random.py:Twin", "two plug-ins have the option defence.habit"),
    ],
)
def test_a_mistake_is_named_once(folder, monkeypatch, assignments, message):
    monkeypatch.chdir(folder)
    with pytest.raises(InputError) as refusal:
        prepare("demo", assignments.split())
    (problem,) = refusal.value.problems
    assert message in problem
