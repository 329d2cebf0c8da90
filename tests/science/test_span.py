"""The span attack's algebra, against the inputs that a hook on the victim's model records."""

import pytest
import torch
from torch.nn.functional import cross_entropy, interpolate, normalize

from splitrange.catalogue import MODELS
from splitrange.compute import Compute
from splitrange.data.batches import Standardiser
from splitrange.data.dataset import PixelStatistics
from splitrange.encryption.encoding import WEIGHT_SCALE
from splitrange.evidence import Evidence, GradientEvidence
from splitrange.inversion.attack import AggregatorKnowledge
from splitrange.inversion.span.attack import Span
from splitrange.inversion.span.completion import row_span
from splitrange.inversion.span.layer_inputs import solve_inputs, usable_channels
from splitrange.inversion.span.prefix import Prefix
from splitrange.models.halves import build_model
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import InversionSettings

CPU, LR = Compute.choose("cpu", "float32"), 0.02
STANDARDISER = Standardiser(PixelStatistics(mean=(0.5,) * 3, deviation=(0.25,) * 3), CPU.device)


def victim(name, size, width, batch=1, clients=1, frozen=False):
    """The aggregator's knowledge, the clients' batches, and their mean update as an upload rounds it."""
    torch.manual_seed(0)
    spec = ModelSpec(name=name, width=width, cut=MODELS[name].layers, dropout=0, channels=3, size=size, classes=10)
    model, count = build_model(spec).train(not frozen), batch * clients
    images = interpolate(torch.rand(count, 3, 4, 4) * 2 - 1, size, mode="bilinear")
    for own, labels in zip(images.split(batch), torch.arange(count).split(batch), strict=True):
        (cross_entropy(model(own), labels) / clients).backward()
    rounded = {key: (LR * WEIGHT_SCALE * it.grad).round() / (LR * WEIGHT_SCALE) for key, it in model.named_parameters()}
    evidence = Evidence({key: GradientEvidence.at_face_value(it) for key, it in rounded.items()}, {}, clients)
    knowledge = AggregatorKnowledge(spec, model, STANDARDISER, torch.zeros(3, size, size), CPU, count, frozen)
    return knowledge, images.split(batch), evidence


def inputs_of(model, name, batches):
    seen = []
    with model.get_submodule(name).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach())):
        for batch in batches:
            model(batch)
    return torch.cat(seen)


def reconstructed(knowledge, evidence):
    attack = Span(InversionSettings(span_steps=100, span_searches=2), knowledge, adaptive=True, seed=0)
    return attack.reconstruct([evidence], lambda share: None)


@pytest.mark.parametrize(
    ("model", "case", "hidden", "first"),
    [
        ("resnet20", {}, 0, "layer8.conv1"),
        ("resnet20", {}, 0.3, "layer8.conv1"),
        # A strided layer would give a blur of shifted inputs in each of these three.
        ("resnet20", {"frozen": True}, 0, "layer8.conv2"),
        ("resnet20", {"batch": 2}, 0, "layer8.conv2"),
        ("resnet20", {"clients": 3}, 0, "layer8.conv2"),
        ("convnet", {"batch": 3}, 0, "layer4.1"),
    ],
)
def test_the_first_usable_layer_gives_each_images_input_away(model, case, hidden, first):
    knowledge, batches, evidence = victim(model, 16, 15 if model == "resnet20" else 8, **case)
    reading = evidence.gradients[f"{first}.weight"]
    reading.forget(reading.value.abs() > reading.value.abs().quantile(1 - hidden))
    count, layers = knowledge.batch_size, Prefix(knowledge).layers(knowledge.average_image)
    usable = {it: channels for it in layers if (channels := usable_channels(it, evidence, count)) is not None}
    layer, channels = next(iter(usable.items()))
    assert layer.name == first
    found = solve_inputs(layer, channels, evidence, count).maps
    true = inputs_of(knowledge.half, first, batches)[:, channels]
    assert (normalize(true.flatten(1)) @ normalize(found.flatten(1)).T).amax(1).min() > 0.99


def test_a_matrix_without_its_largest_entries_keeps_its_span():
    torch.manual_seed(0)
    rows = torch.randn(6, 200)
    matrix = torch.randn(60, 6) @ rows
    known = matrix.abs() < matrix.abs().quantile(0.7)

    def missed(span):
        return (rows - rows @ span @ span.T).norm() / rows.norm()

    assert missed(row_span(matrix * known, known, 6)) < 0.01 < 0.2 < missed(row_span(matrix * known, known | True, 6))


def test_the_image_comes_back_at_the_scale_that_the_buffers_show():
    knowledge, (image,), evidence = victim("resnet20", 8, 8)
    evidence.statistics["layer1.1.running_var"] = inputs_of(knowledge.half, "layer1.1", [image]).var((0, 2, 3))
    found = reconstructed(knowledge, evidence)
    assert not found.declined.any()
    assert (found.images[0] - image).norm() < 0.25 * image.norm()


@pytest.mark.parametrize("spoiled", ["noise", "mask"])
def test_it_declines_an_update_that_gives_no_input_away(spoiled):
    knowledge, _, evidence = victim("resnet20", 16, 8)
    for reading in evidence.gradients.values():
        if spoiled == "noise":
            reading.value = torch.randn_like(reading.value)
        else:
            reading.forget(torch.rand_like(reading.value) < 0.8)
    del evidence.gradients["layer11.2.weight"]  # as in split mode
    found = reconstructed(knowledge, evidence)
    assert found.declined.tolist() == [True]
    assert torch.equal(found.images[0, 0], knowledge.average_image)
