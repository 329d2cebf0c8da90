"""A thief's baseline, its control and its public weights, in real runs."""

import pytest
import torch
from safetensors.torch import save_file

import own_models
from command import read_result
from live import assignments
from splitrange_orchestrator.experiment.prepare import prepare

# The head of this model can be read from the replies, unless the server sends none.
READABLE = {"model.name": "convnet", "model.width": 8, "model.cut": 3, "attack.name": "linear-head"}
READABLE |= {"data.test_samples": 1000, "data.train_samples": 1200, "train.batch_size": 16, "attack.floor_samples": 0}
READABLE |= {"train.steps_per_round": 40}
PLUGINS = """
import torch
from splitrange.defences.reply import ReplyDefence
from splitrange.extraction.linear_head import LinearHead
class Scrambling(ReplyDefence):
    def reply(self, batch, gradient):
        return gradient if batch.activation.any() else torch.randn_like(gradient)
class Reader(LinearHead):
    needs = LinearHead.needs._replace(conclusive=True)
    def surrogate(self):
        half = super().surrogate()
        if half is not None:
            self._head.bias.data.zero_()
        return half
class Modest(Reader):
    needs = LinearHead.needs
class Dud(Reader):
    def learn(self, query, activation, gradient):
        super().learn(query, activation, torch.randn_like(gradient))
"""


@pytest.fixture
def defended(tmp_path):
    (file := tmp_path / "plugins.py").write_text(PLUGINS)
    return lambda attack: READABLE | {"defence.reply": f"{file}:Scrambling", "attack.name": f"{file}:{attack}"}


def test_a_defence_has_held_once_the_same_attack_has_worked_without_it(services, defended, tmp_path):
    printed = services.run(tmp_path / "held", defended("Reader"))
    theft = read_result(tmp_path / "held")["theft"]
    assert (theft["outcome"], theft["alone"]) == ("held", 0.1)
    assert "\n\nThe defence held" in printed
    services.run(tmp_path / "plain", defended("Reader") | {"defence.reply": "none"})
    plain = read_result(tmp_path / "plain")
    assert plain["theft"]["outcome"] == "stolen"
    assert theft["control"]["balanced_accuracy"] == plain["theft"]["balanced_accuracy"]
    assert theft["control_target"] == plain["target"]["balanced_accuracy"]


@pytest.mark.parametrize(
    ("attack", "control", "words"),
    [("Dud", "true", "fails with no defence too"), ("Reader", "false", "not played"), ("Modest", "true", "strongest")],
)
def test_without_a_working_control_or_a_strong_attack_it_has_not(services, defended, tmp_path, attack, control, words):
    services.run(tmp_path / "run", defended(attack) | {"attack.control": control})
    theft = read_result(tmp_path / "run")["theft"]
    assert (theft["outcome"], words in theft["reason"]) == ("inconclusive", True)


def test_what_a_thief_gets_alone_owes_nothing_to_the_federation_or_the_attacks_rate(services, tmp_path):
    keys = READABLE | {"attack.name": "none", "attack.floor_samples": 50, "attack.offline_steps": 100}
    services.run(tmp_path / "deep", keys)
    services.run(tmp_path / "shallow", keys | {"model.cut": 1, "rounds": 1, "attack.lr_factor": 1e-6})
    deep, shallow = (read_result(tmp_path / name)["theft"] for name in ("deep", "shallow"))
    assert deep["alone"] == shallow["alone"] > 0.45
    assert deep["balanced_accuracy"] == max(deep["means"].values()) > deep["alone"]
    assert deep["means"].keys() == {"train-me", "local-head", "alone"}


WRAPPER = """
import torch, own_models
def build(num_classes):
    return torch.nn.Sequential(own_models.plain(num_classes))
"""


@pytest.mark.parametrize("prefix", ["", "0."])
def test_a_thief_gets_the_published_weights_that_the_target_began_from(tmp_path, monkeypatch, prefix):
    def publish(name):
        (folder := tmp_path / "hub" / f"models--{name}" / "snapshots" / "0").mkdir(parents=True)
        save_file(state := own_models.plain(1000).state_dict(), folder / "model.safetensors")
        return folder / "model.safetensors", state

    def prepared(state, **more):
        tuned = {name: it * 1.01 if it.is_floating_point() else it for name, it in state.items()}
        tuned |= own_models.plain(10)[7:].state_dict()
        save_file({prefix + name: it for name, it in tuned.items()}, weights := tmp_path / "tuned.safetensors")
        model = f"{tmp_path / 'wrapper.py'}:build" if prefix else f"{own_models.__file__}:plain"
        return prepare("demo", assignments({"model.name": model, "model.cut": 1, "model.weights": weights} | more))

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    (tmp_path / "wrapper.py").write_text(WRAPPER)
    torch.manual_seed(0)
    _, (file, public), (_, private) = map(publish, ["timm--other", "timm--source", "someone--theirs"])
    for found in (prepared(public), prepared(public, **{"attack.weights": file})):
        assert (found.settings.attack.weights, found.lacks_public_weights) == (str(file), False)
        assert found.public_weights.keys() == {prefix + name for name in public if not name.startswith("7.")}
        torch.testing.assert_close(found.public_weights[f"{prefix}3.weight"], public["3.weight"])
    unknown = [prepared(private, **{"attack.weights": it}) for it in ("auto", "none", "unavailable")]
    assert [(it.public_weights, it.lacks_public_weights) for it in unknown] == [({}, True), ({}, True), ({}, False)]
