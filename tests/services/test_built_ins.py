"""Built-in attacks and defences have no privilege over plug-ins."""

import ast

import pytest

from command import read_result
from splitrange.catalogue import KINDS
from splitrange.settings.plugins import find, needs_of, options_of
from splitrange.settings.schema import Settings
from tools import ROOT

BUILT_IN = [(kind, name) for kind in KINDS for name in kind.built_in if name != "none"]


@pytest.mark.parametrize(("kind", "name"), BUILT_IN, ids=[name for _, name in BUILT_IN])
def test_its_class_states_its_needs_and_options(kind, name):
    section = getattr(Settings(), kind.key.partition(".")[0])
    assert find(kind, name).needs == needs_of(kind, name)
    assert options_of(kind, name)().model_dump().items() <= section.model_dump().items()


@pytest.mark.parametrize(
    "chosen",
    [
        {"attack.name": "gm-me", "defence.reply": "peer-check", "inversion.attack": "decoder"},
        {"attack.name": "mimic", "defence.client": "local-heads", "inversion.attack": "ig"},
    ],
    ids=["gm-me", "mimic"],
)
def test_named_as_a_plugin_it_gives_the_same_run(services, tmp_path, chosen):
    def outcome(out, names):
        quick = {"attack.gm_offline_steps": 3, "attack.control": "false", "inversion.iterations": 2}
        services.run(out, quick | {"inversion.images": 2, "inversion.batch_size": 2} | names)
        models = [(out / f"{name}.safetensors").read_bytes() for name in ("target", "surrogate")]
        return models, read_result(out)["inversion"]["attackers"]

    paths = {kind.key: kind.built_in[chosen[kind.key]].path for kind in KINDS if kind.key in chosen}
    assert outcome(tmp_path / "plugins", paths) == outcome(tmp_path / "built-in", chosen)


def test_no_file_compares_anything_with_such_a_name():
    names = {name for _, name in BUILT_IN}
    files = [file for folder in ("src", "services", "orchestrator") for file in (ROOT / folder).rglob("*.py")]
    assert [
        f"{file.name}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(it, ast.Constant) and it.value in names for it in ast.walk(node))
    ] == []


CLAIMING = """
import torch
from splitrange.catalogue import Needs
from splitrange.defences.client import ClientDefence, Guarantee
from splitrange.inversion.activation_attack import ActivationAttack, Decoded

class Claiming(ClientDefence):
    needs = Needs(states_epsilon=True)
    def guarantee(self, uploads):
        return Guarantee(0.02, 1e-5)

class Absurd(Claiming):
    def guarantee(self, uploads):
        return Guarantee(-1, 7)

class Blank(ActivationAttack):
    def decode(self, activations, labels):
        white = torch.full((len(labels), 1, 16, 16), 255, dtype=torch.uint8)
        return Decoded(white, white, torch.tensor(0.0))

class Sure(Blank):
    needs = Needs(conclusive=True)
"""


@pytest.fixture
def plugins(tmp_path):
    (file := tmp_path / "claiming.py").write_text(CLAIMING)
    return file


def test_a_plugins_epsilon_is_given_as_its_claim_and_never_in_place_of_ours(services, plugins, tmp_path):
    def privacy(out, defences):
        printed = services.run(tmp_path / out, {"mode": "federated", "rounds": 1, "defence.client": defences})
        return read_result(tmp_path / out)["privacy"], "own claim" in printed

    (claimed, is_marked), (ours, is_ours_marked) = (
        privacy("a", f"{plugins}:Claiming"),
        privacy("b", f"{plugins}:Claiming,dp"),
    )
    assert (claimed["epsilon"], claimed["claimed_by"], is_marked) == (0.02, "Claiming", True)
    assert (ours["epsilon"] > 1, ours["claimed_by"], is_ours_marked) == (True, None, False)
    assert privacy("c", f"{plugins}:Absurd") == (None, False)


def test_a_plugin_that_rebuilds_nothing_leaves_the_built_in_attack_to_be_tried(services, plugins, tmp_path):
    services.run(out := tmp_path / "run", {"attack.name": "none", "inversion.attack": f"{plugins}:Blank"})
    inversion = read_result(out)["inversion"]
    assert (inversion["outcome"], "a built-in attack may get more" in inversion["untested"]) == ("inconclusive", True)


def test_an_attack_on_activations_that_states_other_needs_is_still_given_activations(services, plugins, tmp_path):
    services.run(out := tmp_path / "run", {"attack.name": "none", "inversion.attack": f"{plugins}:Sure"})
    inversion = read_result(out)["inversion"]
    assert (inversion["of"], inversion["untested"]) == ("activation", "")
    assert (inversion["outcome"], inversion["reason"]) == ("inconclusive", "it fails at the first cut too")
