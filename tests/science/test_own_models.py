"""A user's model: its cuts, its weights, and training it through the services."""

import copy
import csv
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy

import own_models
from command import read_result, splitrange
from own_experiments import CPU, OWN, prepared, problem
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.generator import Generator
from splitrange.extraction.matcher import GradientMatcher
from splitrange.models.cuts import list_cuts
from splitrange.models.halves import build_model, cut_in_two
from splitrange.models.spec import ModelSpec
from splitrange.models.weights import initial_halves
from splitrange.settings.schema import TrainSettings
from splitrange_orchestrator.evaluation.referee import Referee


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("torchvision.models:resnet18", 9),
        ("torchvision.models:mobilenet_v3_small", 27),
        ("timm.models:resnet10t", 7),
        ("timm.models:mobilenetv3_small_050", 24),
        *((f"{OWN}:{name}", counts) for name, counts in [("vit", 3), ("torchvision_vit", 3), ("Homemade", 2)]),
        *((f"{OWN}:{name}", counts) for name, counts in [("timm_vgg", 4), ("torchvision_vgg", 3)]),
    ],
    ids=lambda it: str(it).rpartition(":")[2],
)
def test_at_every_cut_the_halves_compute_what_the_whole_model_does(name, counts):
    spec = prepared(name).spec
    model, images = build_model(spec), torch.randn(3, 3, 16, 16, requires_grad=True)
    cuts = list_cuts(model, spec)[0]
    assert [cut.layers for cut in cuts if cut.is_counted] == list(range(1, counts + 1))
    assert [cut.work for cut in cuts] == sorted(cut.work for cut in cuts)

    def outputs(*modules, is_training):
        with CPU.seeded(0):
            output = torch.nn.Sequential(*modules).train(is_training)(images)
        return output, torch.autograd.grad(output.square().sum(), images)[0]

    for cut in cuts[:: 1 + len(cuts) // 8]:
        client, server = cut_in_two(model, spec.model_copy(update={"cut": cut.name}))
        assert client(images).shape[1:] == cut.shape
        assert not client.state_dict().keys() & server.state_dict().keys()
        for mode in (True, False):
            torch.testing.assert_close(outputs(client, server, is_training=mode), outputs(model, is_training=mode))
    # The strongest attacks need the server half's second derivative.
    matcher = GradientMatcher(AttackerKnowledge(spec, TrainSettings(), None, None, 1, CPU, 0))
    activation, before = cut_in_two(model, spec).client(images), copy.deepcopy(matcher.surrogate.state_dict())
    matcher.step(activation, torch.arange(3), torch.randn_like(activation), 0, lr=0.1)
    assert any(not torch.equal(it, before[name]) for name, it in matcher.surrogate.named_parameters())


@pytest.mark.parametrize(("cut", "name"), [(1, "2"), ("model.3", "3"), ("auto", "6")])
def test_a_cut_is_a_count_or_a_name(cut, name):
    experiment = prepared("plain", model__cut=cut)
    assert (experiment.spec.cut, experiment.settings.model.cut) == (name, f"model.{name}")


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        (
            "Homemade",
            {"model__cut": "inner"},
            "skip connection crosses it. These work, by name or count: stem (1), outer (2)",
        ),
        ("Homemade", {"model__cut": "spare"}, "the model does not call it"),
        ("Homemade", {"model__cut": "head"}, "layers on both sides"),
        ("Homemade", {"model__cut": "stme"}, "no such module"),
        ("Homemade", {"model__cut": 3}, "at most 2"),
        ("Homemade", {"data__size": 28}, "fails on images of 3×28×28"),
        ("Homemade", {"attack__name": "linear-head"}, "choose another attack"),
        ("Moody", {}, "torch.fx cannot follow the model"),
        ("vit", {"defence__client": "soteria"}, "has none; set mode = federated"),
        ("three_outputs", {}, "gives 3 outputs an image, but the data has 10 classes"),
        ("no_model", {}, "returned a dict"),
        ("broken", {}, "(own_models.py, line"),
        ("absent", {}, "has no function absent"),
    ],
)
def test_a_model_that_will_not_do_is_refused_with_the_cause(name, changes, words):
    assert words in problem(name, **changes)


@pytest.mark.parametrize(
    "save",
    [
        lambda state, path: save_file(state, path.with_suffix(".safetensors")),
        lambda state, path: torch.save(state, path),
        lambda state, path: torch.save({f"module.{name}": it for name, it in state.items()}, path),
        lambda state, path: torch.save({"epoch": 3, "state_dict": {f"model.{k}": it for k, it in state.items()}}, path),
    ],
)
def test_weights_are_read_as_training_scripts_save_them(tmp_path, save):
    save(state := own_models.plain(10).state_dict(), tmp_path / "mine.pth")
    (file,) = tmp_path.iterdir()
    experiment = prepared("plain", model__weights=file)
    client, server = initial_halves(experiment.spec, str(file))
    torch.testing.assert_close(client.state_dict() | server.state_dict(), state)
    assert (experiment.settings.train.lr, experiment.settings.attack.lr_factor) == (0.001, 20)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda state: own_models.plain(3).state_dict(), "7.weight is (3, 8) in the file and (10, 8) in the model"),
        (lambda state: {name: it for name, it in state.items() if name != "1.running_var"}, "lacks 1.running_var"),
        (lambda state: state | {"extra": torch.ones(1)}, "the model has no extra"),
        (lambda state: state | {"0.bias": torch.full((4,), torch.nan)}, "0.bias is not finite"),
        (lambda state: own_models.plain(10), "could run code"),
        (lambda state: [1], "no table of tensors"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, spoil, words):
    torch.save(spoil(own_models.plain(10).state_dict()), tmp_path / "mine.pth")
    assert words in problem("plain", model__weights=tmp_path / "mine.pth")


@pytest.mark.parametrize(("name", "is_trained"), [("loaded_vit", True), ("seeded", False), ("plain", False)])
def test_a_surrogate_never_starts_from_the_targets_weights(name, is_trained):
    experiment = prepared(name, model__cut=1)
    target = initial_halves(experiment.spec, None).server
    surrogate = AttackerKnowledge(experiment.spec, TrainSettings(), None, None, 1, CPU, 0).new_server_half()
    assert experiment.model_info.is_trained == is_trained
    for theirs, ours in zip(target.parameters(), surrogate.parameters(), strict=True):
        assert not torch.isclose(theirs, ours).any()


async def test_public_weights_reach_the_surrogate_but_for_its_classifier(services, tmp_path):
    for name, classes in (("public", 1000), ("target", 10)):
        save_file(own_models.plain(classes).state_dict(), tmp_path / f"{name}.safetensors")
    public, target = sorted(tmp_path.iterdir())
    assert "the target's own" in problem("plain", model__cut=1, model__weights=target, attack__weights=target)
    keys = {"model.name": f"{OWN}:plain", "model.cut": 1, "attack.weights": public, "train.lr": 1e-9}
    async with services.configured(keys) as run:
        await run.play(1)
        surrogate = await run.half(run.schedule.attacker, 1)
    torch.testing.assert_close(surrogate["3.weight"], load_file(public)["3.weight"])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("plain", {"model.cut": 1, "train.class_weights": list(range(1, 11))}),
        ("plain", {"model.cut": 1, "train.optimiser": "adamw", "train.lr": 0.01}),
        ("plain", {"mode": "federated", "train.class_weights": list(range(1, 11)), "train.optimiser": "adam"}),
        ("frozen", {"model.cut": 1}),
        ("Moody", {"mode": "federated"}),
        ("torchvision_vit", {"model.cut": 2}),
    ],
)
async def test_one_client_through_the_services_learns_as_plain_torch_does(services, name, changes):
    alone = {"clients.count": 1, "clients.minimum": 1, "clients.samples": 8, "attack.name": "none"}
    keys = alone | {"model.name": f"{OWN}:{name}", "data.crop": 0, "data.flip": "false", "encryption.fraction": 0}
    async with services.configured(keys | changes) as run:
        model, train = getattr(own_models, name)(10), run.experiment.settings.train
        servers = [it.tensors for role, it in run.setups.items() if not role.startswith("client")]
        model.load_state_dict({name: it for tensors in servers for name, it in tensors.items()})
        _, learned = await run.play(1)
    images, labels = BatchStream(run.truth.shards.honest[0], run.truth.statistics, Augmentation(), CPU, 0).draw(8)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[train.optimiser]
    optimiser = kind(
        model.parameters(), train.lr, weight_decay=5e-4, **({"momentum": 0.9} if kind is torch.optim.SGD else {})
    )
    weights = None if train.class_weights == "none" else torch.tensor(train.class_weights)
    for _ in range(3):
        optimiser.zero_grad()
        cross_entropy(model(images), labels, weights).backward()
        optimiser.step()
    # Before a batch norm a bias has no gradient but rounding, which Adam would blow up.
    for key in learned.keys() - {"0.bias", "1.running_mean"}:
        torch.testing.assert_close(learned[key], model.state_dict()[key], atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"model.name": f"{OWN}:Homemade", "model.cut": "stem", "attack.name": "mimic", "server.schedule": "v1"},
        {
            "model.name": f"{OWN}:vit",
            "attack.name": "emgan-plus",
            "defence.reply": "peer-check",
            "train.precision": "bfloat16",
        },
        {"model.name": f"{OWN}:vit", "attack.name": "mimic", "defence.client": "local-heads"},
    ],
)
async def test_attacks_and_defences_work_on_a_users_model(services, changes):
    async with services.configured(changes | {"encryption.fraction": 0}) as run:
        await run.play(1)
        found = await Referee(run.federation, run.truth, run.schedule.attacker, "cpu").evaluate(1)
    assert found.extraction is not None


async def test_linear_head_allows_for_class_weights(services):
    keys = {"model.name": f"{OWN}:plain", "model.cut": 2, "attack.name": "linear-head", "train.lr": 1e-9}
    async with services.configured(keys | {"train.class_weights": list(range(1, 11)), "train.batch_size": 16}) as run:
        _, target = await run.play(1)
        stolen = (await run.half(run.schedule.attacker, 1))["7.weight"]
    torch.testing.assert_close(stolen - stolen[0], target["7.weight"] - target["7.weight"][0])


def test_a_generator_does_not_grow_with_the_image():
    small, large = (Generator(ModelSpec(channels=3, size=size, classes=2), 32, 8) for size in (64, 1000))
    assert [it.shape for it in small.parameters()] == [it.shape for it in large.parameters()]
    assert large.enlarge(large(torch.randn(2, 8), torch.arange(2))).shape == (2, 3, 1000, 1000)


def test_round_0_of_a_trained_timm_model_gives_timms_own_predictions(services, tmp_path):
    """On grey files of two sizes, with class names that a page or a spreadsheet would run."""
    random, classes = np.random.default_rng(0), ["=1+1", "<b>xé"]
    for number in range(48):
        (file := tmp_path / "scans" / classes[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4), np.uint8)).resize((32 + number % 3 * 8, 32)).save(file)
    transform = timm.data.create_transform(32, crop_pct=1, crop_mode="squash", interpolation="bilinear")
    images = {
        str(Path(path).relative_to(tmp_path / "scans")): transform(Image.open(path).convert("RGB"))
        for path, _ in torchvision.datasets.ImageFolder(tmp_path / "scans").samples
    }
    with CPU.seeded(0), torch.no_grad():
        model = timm.create_model("test_resnet", num_classes=2).eval()
        model.fc.bias -= model(torch.stack([*images.values()])).mean(0)
    save_file(model.state_dict(), tmp_path / "tuned.safetensors")
    keys = {
        "data.source": tmp_path / "scans",
        "data.classes": classes,
        "data.size": 32,
        "data.train_samples": "auto",
        "data.test_samples": "auto",
        "data.mean": "imagenet",
        "data.deviation": "imagenet",
        "rounds": 1,
        "model.name": "timm.models:test_resnet",
        "model.weights": tmp_path / "tuned.safetensors",
    }
    services.run(out := tmp_path / "run", keys)
    rows = list(csv.DictReader((out / "predictions.csv").read_text("utf-8").splitlines()))
    written = ["'=1+1", "<b>xé"]
    theirs = [written[model(images[row["image"].removeprefix("'")][None]).argmax()] for row in rows]
    assert [row["round_0"] for row in rows] == theirs
    assert set(theirs) == {row["label"] for row in rows} == set(written)
    assert not any(row["image"].startswith("=") for row in rows)
    assert read_result(out)["start"]["accuracy"] == np.mean([row["round_0"] == row["label"] for row in rows])
    assert "&lt;b&gt;x" in (page := (out / "report.html").read_text("utf-8"))
    assert "<b>x" not in page
    model.load_state_dict(load_file(out / "target.safetensors"))

    plan = splitrange(
        "run", out / "settings.toml", "--dry-run", cwd=tmp_path, environment={"PYTHONIOENCODING": "ascii"}
    )
    assert (plan.status, (tmp_path / "runs").exists()) == (0, False)
    lines = [line.split() for line in plan.out.splitlines()]
    assert ["images", "all", "=1+1", "<b>x\\xe9"] in lines
    assert ["test", "10", "5", "5"] in lines
    assert ["maxpool", "3", "32\\xd78\\xd78", "8,192"] in [line[:4] for line in lines]
