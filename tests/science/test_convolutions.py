"""The shortcuts against torch's own convolution in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d

from splitrange.compute import Compute, convolutions
from splitrange.compute.convolutions import by_taps, by_winograd


def literal(maps, weight, bias):
    return conv2d(maps, weight, bias, padding=1)


def error(got, exact):
    return float((got.detach() - exact.detach()).norm() / exact.detach().norm())


@pytest.mark.parametrize("shortcut", [by_taps, by_winograd])
@pytest.mark.parametrize("sides", [(1, 1), (1, 2), (2, 2), (4, 4), (3, 4), (8, 4), (7, 7), (8, 8)])
def test_a_shortcut_gives_the_same_values_and_derivatives_of_every_kind(shortcut, sides):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(3, 5, *sides), (4, 5, 3, 3), (4,)]]

    def everything(convolve):
        output = convolve(*inputs)
        first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(it.square().sum() for it in first), inputs)
        each = torch.vmap(convolve, (0, None, None))(inputs[0][:, None], inputs[1], None)
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(inputs[0], inputs[0].detach().cos())
            tangent = torch.autograd.forward_ad.unpack_dual(convolve(dual, *inputs[1:])).tangent
        return output, first, second, each, tangent

    torch.testing.assert_close(everything(shortcut), everything(literal))


@pytest.mark.parametrize(
    ("precision", "side", "taken", "bound"),
    [
        ("float32", 2, "by_taps", 1e-6),
        ("float32", 4, "by_winograd", 5e-6),
        ("float32", 7, "by_winograd", 5e-6),
        ("float32", 5, "conv2d", 1e-6),
        ("bfloat16", 2, "by_taps", 4e-3),
        ("bfloat16", 4, "conv2d", 4e-3),
    ],
)
def test_a_placed_layer_takes_a_shortcut_only_where_it_loses_no_precision(monkeypatch, precision, side, taken, bound):
    if (precision, taken) == ("bfloat16", "conv2d") and Compute.choose("cpu", "auto").precision != precision:
        pytest.skip("torch's own kernel is coarser where bfloat16 is emulated")
    torch.manual_seed(0)
    compute, exact = Compute.choose("cpu", precision), nn.Conv2d(256, 256, 3, padding=1).double()
    layer = copy.deepcopy(compute.place(copy.deepcopy(exact).float()))
    for other in {"by_taps", "by_winograd", "conv2d"} - {taken}:
        monkeypatch.delattr(convolutions, other)
    calls, original = [], getattr(convolutions, taken)
    monkeypatch.setattr(convolutions, taken, lambda *it, **more: calls.append(taken) or original(*it, **more))
    maps, reply = torch.randn(2, 48, 256, side, side)
    with compute.autocast():
        output = layer(compute.move(maps))
    output.backward(reply.to(output))
    (expected := exact(maps.double())).backward(reply.double())

    assert calls == [taken]
    assert output.dtype == getattr(torch, precision)
    assert output.is_contiguous(memory_format=torch.channels_last)
    assert layer.weight.grad.stride() == layer.weight.stride()
    assert max(error(output, expected), error(layer.weight.grad, exact.weight.grad)) < bound


@pytest.mark.parametrize(("channels", "groups"), [(2, 1), (3, 1), (4, 1), (7, 1), (8, 1), (16, 4), (20, 1)])
@pytest.mark.parametrize("stride", [2, (1, 2), 3])
def test_a_strided_pointwise_layer_of_few_channels_trains_without_corrupting_memory(channels, groups, stride):
    torch.manual_seed(0)
    compute, exact = Compute.choose("cpu", "float32"), nn.Conv2d(channels, 16, 1, stride, groups=groups).double()
    layer, maps = compute.place(copy.deepcopy(exact).float()), torch.randn(16, channels, 28, 28)
    for _ in range(4):
        layer(compute.move(maps)).square().sum().backward()
        exact(maps.double()).square().sum().backward()
    assert error(layer.weight.grad, exact.weight.grad) < 1e-5


@pytest.mark.parametrize("form", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}])
def test_other_convolutions_are_left_alone(form):
    layer, maps = nn.Conv2d(256, 256, 3, padding=1, **form), torch.randn(48, 256, 4, 4)
    expected = layer(maps)
    torch.testing.assert_close(Compute.choose("cpu", "float32").place(layer)(maps), expected, atol=1e-5, rtol=0)
