"""The floating-point operations in a step's matrix products and convolutions, and the most that this machine does."""

from timeit import repeat

import torch
from torch.utils.flop_counter import FlopCounterMode

from splitrange.compute import Compute
from splitrange.extraction.generator import Generator
from splitrange.models.halves import activation_shape, build_halves
from splitrange_orchestrator.experiment.prepare import prepare

SIDE = 4096


def step_operations(assignments):
    """Those that are really done, and not those that a shortcut has saved."""
    experiment = prepare("emgan-cifar10", assignments)
    settings, spec, clients = experiment.settings, experiment.spec, experiment.counts.clients
    compute, batch = Compute.choose("cpu", settings.train.precision), settings.train.batch_size

    def operations(module, *inputs):
        with FlopCounterMode(display=False) as counter:
            with compute.autocast():
                output = compute.place(module)(*map(compute.move, inputs))
            output.sum().backward()
        return counter.get_total_flops()

    client, server = build_halves(spec)
    generator = Generator(spec, settings.attack.generator_width, settings.attack.generator_inputs)
    return (
        clients * operations(client, torch.randn(batch, spec.channels, spec.size, spec.size))
        + (clients + 1) * operations(server, torch.randn(batch, *activation_shape(spec)).requires_grad_().clone())
        + operations(generator, torch.randn(batch, generator.inputs), torch.zeros(batch, dtype=torch.int64))
    )


def peak_rate(precision):
    """Of a large product on every core, by the faster of torch and numpy."""
    matrix = torch.randn(SIDE, SIDE).to(getattr(torch, precision))
    forms = [matrix, matrix.numpy()] if precision == "float32" else [matrix]
    return max(2 * SIDE**3 / min(repeat(lambda it=it: it @ it, number=1, repeat=3)) for it in forms)
