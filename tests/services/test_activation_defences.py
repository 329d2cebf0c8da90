"""One and the same defended model is trained, scored, attacked and saved."""

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.nn.functional import conv2d

from command import read_result
from splitrange.compute import Compute
from splitrange.data.sources.load import load_source
from splitrange.defences.activation import defended_half, tamper
from splitrange.defences.client import client_defences
from splitrange.models.halves import build_halves
from splitrange.models.spec import ModelSpec
from splitrange.settings.data_settings import DataSettings
from splitrange.settings.schema import ClientDefenceSettings

DEFENCES = """
import numpy as np
import torch
from splitrange.defences.client import ClientDefence

class Noise(ClientDefence):
    def on_activation(self, activation):
        return activation + 100 * activation.detach().std() * torch.randn_like(activation)

class Rounding(ClientDefence):
    def on_activation(self, activation):
        return activation.round()

class Hooked(ClientDefence):
    mix = None
    def on_activation(self, activation):
        if self.mix is None:
            self.mix = torch.nn.Conv2d(activation.shape[1], activation.shape[1], 1)
            self.optimiser = torch.optim.SGD(self.mix.parameters(), 0.05)
        self.last = activation.detach()
        return self.mix(activation)
    def on_gradients(self, step):
        self.optimiser.step()
        self.optimiser.zero_grad()

class Layered(ClientDefence):
    def activation_layer(self, shape):
        return torch.nn.Conv2d(shape[0], shape[0], 1)

class Narrowing(ClientDefence):
    def on_activation(self, activation):
        return activation[:, :1]

class Crashing(ClientDefence):
    def on_activation(self, activation):
        return activation + undefined

class Secretive(ClientDefence):
    def __init__(self, options, spec):
        super().__init__(options, spec)
        self.scale = np.ones(1)
    def on_activation(self, activation):
        return activation * float(self.scale[0])
    def on_gradients(self, step):
        self.scale *= 2
"""
LEARNING = {"model.name": "convnet", "model.width": 8, "model.cut": 1, "data.size": 28, "data.test_samples": 2000}
LEARNING |= {"train.steps_per_round": 40, "train.batch_size": 16, "attack.name": "none", "attack.offline_steps": 60}
DECODER = {"inversion.attack": "decoder", "inversion.decoder_steps": 60, "inversion.decoder_width": 8}
SPEC, CPU = ModelSpec(name="convnet", width=8, cut=1, channels=1, size=28, classes=10), Compute.choose("cpu", "float32")


@pytest.fixture(scope="module")
def defences(tmp_path_factory):
    (file := tmp_path_factory.mktemp("defences") / "defences.py").write_text(DEFENCES)
    return file


@pytest.mark.slow
def test_noise_that_ruins_the_model_shows_in_its_score_and_leads_the_verdict(services, defences, tmp_path):
    services.run(tmp_path / "plain", LEARNING)
    given = {"rounds": 0, "model.weights": tmp_path / "plain" / "target.safetensors"}
    printed = services.run(tmp_path / "noisy", LEARNING | given | DECODER | {"defence.client": f"{defences}:Noise"})
    plain, noisy = read_result(tmp_path / "plain"), read_result(tmp_path / "noisy")
    assert plain["target"]["accuracy"] > 0.55
    assert max(noisy[part]["accuracy"] for part in ("start", "target", "floor")) < 0.2
    assert "\n\nInconclusive: the model is not clearly better than a guess" in printed
    assert noisy["theft"]["means"]["local-head"] > 0.5  # a thief leaves the noise out
    with safe_open(tmp_path / "noisy" / "target.safetensors", "pt") as file:
        assert "Noise" in file.metadata()["activation_defence"]


@pytest.mark.parametrize(
    ("name", "prefix"), [("Hooked", "activation_defence.0.mix."), ("Layered", "activation_defence.0.")]
)
def test_a_learned_defence_is_scored_attacked_and_saved_with_its_weights(services, defences, tmp_path, name, prefix):
    keys = LEARNING | {"defence.client": f"{defences}:{name}"}
    services.run(out := tmp_path / "run", keys | DECODER | {"attack.name": "emgan"})
    result, state, test = read_result(out), load_file(out / "target.safetensors"), load_source(DataSettings(), 0).test
    weight, bias = state.pop(prefix + "weight"), state.pop(prefix + "bias")
    client, server = build_halves(SPEC)
    torch.nn.ModuleDict({**client._modules, **server._modules}).load_state_dict(state)
    (mean,), (deviation,) = result["data"]["mean"], result["data"]["deviation"]
    images = (torch.from_numpy(test.pixels).permute(0, 3, 1, 2) / 255 - mean) / deviation
    by_hand = np.mean(server(conv2d(client(images), weight, bias)).argmax(1).numpy() == test.labels)
    assert result["target"]["accuracy"] == pytest.approx(by_hand, abs=0.002)
    assert by_hand > 0.5
    assert result["inversion"]["attackers"]["naive"]["leaked"] >= 6
    services.run(tmp_path / "again", keys | {"rounds": 0, "model.weights": out / "target.safetensors"})
    assert read_result(tmp_path / "again")["start"] == result["target"]


@pytest.mark.parametrize("mode", ["split", "federated"])
def test_its_updates_are_probed_with_and_without_the_layer(services, defences, tmp_path, mode):
    name = "Layered" if mode == "split" else "Noise"
    keys = {
        "mode": mode,
        "model.name": "convnet",
        "model.width": 16,
        "model.cut": 3,
        "attack.name": "none",
        "defence.client": f"{defences}:{name}",
    }
    services.run(tmp_path, keys | {"rounds": 0, "inversion.attack": "ig", "inversion.iterations": 200})
    assert read_result(tmp_path)["inversion"]["undefended"]["leaked"] >= 4


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Secretive", "Secretive.on_activation depends on .* activation_layer"),
        ("Narrowing", "must give a tensor of its shape"),
        ("Crashing", r"Failed: NameError: .* \(defences.py, line \d+\)"),
    ],
)
def test_a_defence_that_cannot_be_scored_stops_the_run_and_is_named(services, defences, tmp_path, name, words):
    with pytest.raises(AssertionError, match=words):
        services.run(tmp_path, {"defence.client": f"{defences}:{name}"})


def test_a_thief_drops_noise_and_gets_round_rounding(defences):
    def half_of(name):
        options = ClientDefenceSettings(client=f"{defences}:{name}")
        half = tamper(defended_half(SPEC, client_defences(options, SPEC), CPU), SPEC, CPU)
        half.load_state_dict(plain.state_dict())
        return half

    plain, images = build_halves(SPEC).client, torch.randn(2, 1, 28, 28, requires_grad=True)
    torch.testing.assert_close(half_of("Noise")(images), plain(images))
    torch.testing.assert_close(rounded := half_of("Rounding")(images), plain(images).round())
    torch.testing.assert_close(*(torch.autograd.grad(it.sum(), images)[0] for it in (rounded, plain(images))))
