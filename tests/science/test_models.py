import copy

import pytest
import torch
import torchvision

from splitrange.catalogue import MODELS
from splitrange.compute import Compute
from splitrange.models.halves import activation_shape, build_halves, build_model, meta_halves
from splitrange.models.spec import ModelSpec


def paper(cut):
    return ModelSpec(width=64, cut=cut, channels=3, size=32, classes=10)


def test_the_halves_have_the_papers_sizes():
    assert [sum(p.numel() for p in half.parameters()) for half in meta_halves(paper(6))] == [4_504_320, 5_252_106]
    shapes = [activation_shape(paper(cut)) for cut in (3, 4, 5, 6)]
    assert shapes == [(256, 8, 8), (256, 4, 4), (512, 4, 4), (512, 2, 2)]


def test_the_convolutions_equal_torchvisions_in_value_and_gradient():
    theirs = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["A"], batch_norm=True).double()
    ours = build_halves(paper(8)).client.double()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.randn(3, 3, 32, 32, dtype=torch.float64, requires_grad=True)
    outputs = [model(images) for model in (ours, theirs)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), images) for output in outputs))


@pytest.mark.parametrize("size", [8, 28, 45, 96])
@pytest.mark.parametrize("cut", range(1, 11))
def test_every_cut_works_at_every_size(cut, size):
    spec = ModelSpec(width=3, cut=cut, channels=2, size=size, classes=7)
    client, server = build_halves(spec)
    activation = client(torch.randn(2, 2, size, size))
    assert activation.shape[1:] == activation_shape(spec)
    assert server(activation).shape == (2, 7)
    assert len(build_model(spec)) == MODELS["vgg11"].layers


@pytest.mark.parametrize("size", [8, 28, 70])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_the_same_whole_as_at_every_cut(name, size):
    entry, shape = MODELS[name], {"name": name, "width": 4, "channels": 2, "size": size, "classes": 7}
    model, images = build_model(ModelSpec(**shape)).eval(), torch.randn(2, 2, size, size)
    assert (len(model), model(images).shape) == (entry.layers, (2, 7))
    has_linear = [any(isinstance(it, torch.nn.Linear) for it in layer.modules()) for layer in model]
    assert has_linear.index(True) + 1 == entry.first_linear
    assert list(model.state_dict())[-1].endswith("bias")  # where the shared mask looks for the classifier's
    for cut in range(1, entry.layers):
        torch.testing.assert_close(model[cut:](model[:cut](images)), model(images))
    assert model[: entry.cut](images).shape[1:] == activation_shape(ModelSpec(**shape))


@pytest.mark.parametrize(("name", "theirs"), [("resnet18",) * 2, ("resnet50",) * 2, ("mobilenetv2", "mobilenet_v2")])
def test_on_large_images_the_models_are_torchvisions(name, theirs):
    theirs = torchvision.models.get_model(theirs, num_classes=10, **({"dropout": 0} if "mobile" in name else {}))
    ours = build_model(ModelSpec(name=name, channels=3, size=72, classes=10))
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.randn(2, 3, 72, 72)
    torch.testing.assert_close(ours(images), theirs(images))


def test_resnet20_has_the_usual_size():
    model = build_model(ModelSpec(name="resnet20", channels=3, size=32, classes=10))
    assert sum(parameter.numel() for parameter in model.parameters()) == 272_474


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [({"avx2": True, "avx512_bf16": False}, "float32"), ({"avx512_bf16": True}, "bfloat16"), ({}, "float32")],
)
def test_auto_precision_follows_the_processor(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Compute.choose("cpu", "auto").precision == precision


@pytest.mark.parametrize(("kernel", "side"), [(3, 1), (7, 1), (3, 2), (3, 5)])
def test_a_strided_convolution_on_a_tiny_map_has_the_right_gradient_in_bfloat16(kernel, side):
    torch.manual_seed(0)
    compute, exact = Compute.choose("cpu", "bfloat16"), torch.nn.Conv2d(16, 16, kernel, 2, kernel // 2)
    placed, images = compute.place(copy.deepcopy(exact)), torch.randn(4, 16, side, side)
    (wanted,) = torch.autograd.grad(exact(images).sum(), exact.weight)
    for _ in range(5):
        with compute.autocast():
            total = placed(compute.move(images)).sum()
        for size in (600, 1200, 4096, 2**18):
            torch.full((size,), torch.nan)  # what an unwritten gradient would then hold
        torch.testing.assert_close(torch.autograd.grad(total, placed.weight)[0], wanted, atol=0.2, rtol=0.05)
