"""Models and checkpoints as people write and save them."""

import argparse
import collections
import os
import pathlib

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import own_models
from command import read_result, run_arguments, splitrange
from own_experiments import CPU, OWN, prepared, problem
from splitrange.inversion.general_replica import GeneralReplica
from splitrange.inversion.replica import obstacle_to_replica
from splitrange.models.cuts import list_cuts
from splitrange.models.halves import build_halves, build_model, cut_in_two
from splitrange.models.weights import initial_halves
from splitrange_orchestrator.evaluation.referee import Referee
from splitrange_orchestrator.experiment.data_summary import describe_images

IMAGES, LABELS = torch.randn(6, 1, 16, 16, generator=torch.Generator().manual_seed(0)), torch.arange(6) % 2


@pytest.fixture(scope="module")
def two_classes(tmp_path_factory):
    random, file = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "two.npz"
    np.savez(file, x=random.integers(0, 256, (500, 16, 16), np.uint8), y=np.array(["cat", "dog"] * 250))
    return file


def gradients(loss, model):
    return torch.autograd.grad(loss, [it for name, it in model.named_parameters() if name.startswith("body")])


@pytest.mark.parametrize("mode", ["split", "federated"])
@pytest.mark.parametrize("ending", own_models.ENDINGS)
def test_a_model_learns_as_its_plain_twin_does_whatever_it_gives(two_classes, ending, mode):
    cut = {"model__cut": "body.2"} if mode == "split" else {}
    spec = prepared(ending, mode=mode, data__source=two_classes, **cut).spec
    model = build_model(spec)
    logits = model.body(IMAGES)
    is_single = logits.shape[1] == 1
    loss = (
        binary_cross_entropy_with_logits(logits[:, 0], LABELS.float()) if is_single else cross_entropy(logits, LABELS)
    )
    client, server = cut_in_two(model, spec)
    torch.testing.assert_close(gradients(cross_entropy(server(client(IMAGES)), LABELS), model), gradients(loss, model))
    for images in (IMAGES, IMAGES[:1]):
        logits = model.eval().body(images)
        answers = (logits[:, 0] > 0).long() if is_single else logits.argmax(1)
        assert torch.equal(server.eval()(client.eval()(images)).argmax(1), answers)


@pytest.mark.parametrize("name", ["weight_normed", "parametrised", "pruned", "with_auxiliary", "sigmoid_of_one"])
async def test_it_trains_under_attack_and_is_saved_under_its_own_names(services, two_classes, name):
    keys = {"model.name": f"{OWN}:{name}", "data.source": two_classes, "attack.name": "emgan-plus"}
    async with services.configured(keys | {"encryption.fraction": 0, "server.schedule": "v1"}) as run:
        _, first = await run.play(1)
        _, second = await run.play(2)
        assert (await Referee(run.federation, run.truth, run.schedule.attacker, "cpu").evaluate(2)).extraction
    model = getattr(own_models, name)(2)
    assert not model.load_state_dict(second, strict=False).unexpected_keys
    assert all(not torch.equal(first[key], second[key]) for key, _ in model.named_parameters() if "aside" not in key)


def test_what_cannot_read_a_computed_weight_refuses_it():
    assert "computes its weight" in obstacle_to_replica(build_model(prepared("weight_normed").spec), IMAGES)
    assert "one linear layer" in problem("weight_normed", model__cut=2, attack__name="linear-head")


@pytest.mark.parametrize("name", ["weight_normed", "torchvision_vit"])
def test_the_general_replica_gives_the_gradient_of_other_layers(name):
    spec = prepared(name, mode="federated").spec
    half, images = build_halves(spec).client.eval(), torch.randn(3, 1, spec.channels, spec.size, spec.size)
    found = GeneralReplica(half, frozen_batch_norm=True).run(images, lambda outputs: outputs.square().sum())
    plain = torch.autograd.grad(half(images[:, 0]).square().sum(), [*half.parameters()])
    torch.testing.assert_close(found.gradient[0], torch.cat([it.flatten() for it in plain]), rtol=1e-3, atol=1e-3)


def test_a_model_that_breaks_on_some_batch_is_named(services, tmp_path):
    assert "fails on a batch of 3" in problem("only_pairs")
    for number, keys in enumerate([{"data.test_samples": 7}, {"train.batch_size": 7}]):
        arguments = run_arguments(tmp_path / str(number), keys | {"model.name": f"{OWN}:no_sevens"})
        command = splitrange(*arguments, "--services", services.file)
        assert (command.status, f"model.name = {OWN}:no_sevens, on a batch of 7×" in command.err) == (1, True)


def test_values_whose_squares_overflow_leave_a_result_that_can_be_read(services, tmp_path):
    services.run(tmp_path, {"model.name": f"{OWN}:vast", "model.cut": 1})
    assert read_result(tmp_path)["analyses"]["real"]["own_class_distance"] == pytest.approx(1)


class Explosive:
    def __init__(self, call):
        self.call = call

    def __reduce__(self):
        return self.call


def prefixed(prefix, state, factor=1):
    return {prefix + name: it * factor for name, it in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda it: {"state_dict": it, "state_dict_ema": prefixed("", it, 2), "args": argparse.Namespace(lr=0.1)},
        lambda it: {"net": it, "best": np.float64(0.9), "seen": np.arange(3), "out": pathlib.Path("a")},
        lambda it: {"weights": it, "log": collections.defaultdict(list, loss=[1.0]), "rng": torch.get_rng_state()},
        lambda it: {"state_dict": prefixed("backbone._orig_mod.", it) | {"loss.weight": torch.ones(10)}},
        lambda it: {"model": it | {"criterion.pos_weight": torch.ones(1)}, "optimizer": {"state": {0: it}}},
        lambda it: prefixed("ema.module.", it, 2) | prefixed("classifier.", it),
    ],
)
def test_a_checkpoint_gives_the_models_weights_and_no_others(tmp_path, wrap):
    torch.save(wrap(state := own_models.plain(10).state_dict()), file := tmp_path / "best.pth.tar")
    client, server = initial_halves(prepared("plain", model__weights=file).spec, str(file))
    torch.testing.assert_close(client.state_dict() | server.state_dict(), state)


@pytest.mark.filterwarnings("ignore")
def test_lightnings_own_checkpoint_is_read(tmp_path):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self, options):
            super().__init__()
            self.save_hyperparameters()
            self.model, self.loss = own_models.plain(10), torch.nn.CrossEntropyLoss(torch.ones(10))

        def training_step(self, batch):
            return self.loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    trainer = lightning.Trainer(max_steps=1, logger=False, default_root_dir=tmp_path, enable_progress_bar=False)
    trainer.fit(task := Task(argparse.Namespace(out=tmp_path)), iter([(IMAGES, LABELS)]))
    trainer.save_checkpoint(file := tmp_path / "last.ckpt")
    client, server = initial_halves(prepared("plain", model__weights=file).spec, str(file))
    torch.testing.assert_close(client.state_dict() | server.state_dict(), task.model.state_dict())


def test_no_code_in_a_checkpoint_is_run_and_an_error_names_what_is_in_the_way(tmp_path):
    state, file, mark = own_models.plain(10).state_dict(), tmp_path / "a.pt", tmp_path / "ran"
    torch.save({"model": state, "x": Explosive((exec, (f"open({str(mark)!r}, 'w')",)))}, file)
    prepared("plain", model__weights=file)
    torch.save({"model": state, "x": Explosive((os.mkdir, (str(mark),)))}, file)
    assert "could run code (posix.mkdir)" in problem("plain", model__weights=file)
    assert not mark.exists()
    torch.save(prefixed("teacher.", state) | prefixed("student.", state), file)
    assert "two models, teacher.* and student.*" in problem("plain", model__weights=file)
    torch.save(state | {"9.weight": torch.ones(10, 10)}, file)
    assert "the model has no 9.weight" in problem("plain", model__weights=file)


CONFIGS = {
    "vit": {
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "patch_size": 8,
    },
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 16], "depths": [1, 1], "layer_type": "basic"},
}


def published(kind, folder):
    config = transformers.AutoConfig.for_model(kind, image_size=24, id2label={0: "Dog", 1: "Cat"}, **CONFIGS[kind])
    with CPU.seeded(0):
        (model := transformers.AutoModelForImageClassification.from_config(config)).save_pretrained(folder)
    size, statistics = {"height": 24, "width": 24}, {"image_mean": [0.4] * 3, "image_std": [0.3] * 3}
    transformers.ViTImageProcessor(size=size, **statistics).save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_hugging_face_model_brings_its_size_statistics_classes_and_weights(tmp_path, two_classes, kind):
    model, images = published(kind, tmp_path / "a"), torch.randn(3, 3, 24, 24)
    experiment = prepared(f"hf:{tmp_path}/a", data__source=two_classes, data__size="auto")
    spec, data = experiment.spec, experiment.settings.data
    assert (spec.size, data.mean, experiment.source.classes) == (24, (0.4,) * 3, ("Dog", "Cat"))
    assert experiment.lacks_public_weights
    cuts = list_cuts(build_model(spec), spec)[0]
    assert sum(cut.is_counted for cut in cuts) >= 3
    for cut in cuts:
        halves = initial_halves(spec.model_copy(update={"cut": cut.name}), None)
        torch.testing.assert_close(torch.nn.Sequential(*halves).eval()(images), model(images).logits)
    assert not torch.allclose(torch.nn.Sequential(*build_halves(spec)).eval()(images), model(images).logits)

    for weight in model.parameters():
        weight.data += 0.1
    model.save_pretrained(tmp_path / "checkpoint-500")
    halves = initial_halves(spec, f"{tmp_path}/checkpoint-500/model.safetensors")
    torch.testing.assert_close(torch.nn.Sequential(*halves).eval()(images), model(images).logits)
    keys = {"data__source": two_classes, "data__size": "auto", "attack__weights": f"hf:{tmp_path}/a"}
    assert not prepared(f"hf:{tmp_path}/checkpoint-500", **keys).lacks_public_weights


def test_a_processor_that_does_not_standardise_and_labels_that_differ_are_not_passed_over(tmp_path):
    published("resnet", tmp_path)
    transformers.ViTImageProcessor(do_normalize=False).save_pretrained(tmp_path)
    experiment = prepared(f"hf:{tmp_path}")
    assert (experiment.settings.data.mean, experiment.settings.data.deviation) == ((0,) * 3, (1,) * 3)
    np.savez(data := tmp_path / "a.npz", x=np.random.default_rng(0).random((500, 8, 8)), y=["cats", "dogs"] * 250)
    assert "Dog for cats, Cat for dogs" in [*describe_images(prepared(f"hf:{tmp_path}", data__source=data))][-1]


def test_a_second_copy_in_a_checkpoint_is_named(tmp_path):
    torch.save({it: own_models.plain(10).state_dict() for it in ("best_model", "model")}, file := tmp_path / "a.pt")
    assert "under model.*, and not best_model.*" in prepared("plain", model__weights=file).model_info.notes[0]


def test_a_hugging_face_model_runs_and_is_saved_for_its_own_library(services, tmp_path, two_classes):
    model = published("vit", tmp_path / "a")
    keys = {"model.name": f"hf:{tmp_path}/a", "data.source": two_classes, "data.size": "auto"}
    assert "in 2 classes: Dog (170), Cat (170)." in services.run(tmp_path / "run", keys | {"attack.name": "emgan-plus"})
    assert read_result(tmp_path / "run")["extraction"]
    model.load_state_dict(load_file(tmp_path / "run" / "target.safetensors"))
    assert "no model that transformers can read" in problem(f"hf:{tmp_path}")


def test_a_model_whose_answers_depend_on_state_outside_its_state_dict_is_refused():
    assert prepared("fading", model__cut=1).spec.classes == 10
    assert "outside its state_dict" in problem("fading_unsaved", model__cut=1)
