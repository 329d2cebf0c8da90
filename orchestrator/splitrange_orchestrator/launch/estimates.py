"""Roughly how long a run will take, and what it will send, from a few steps of its model on this machine."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.extraction.generator import Generator
from splitrange.models.halves import activation_shape, build_halves, wire_format
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.launch.cores import usable_cores

_TRIED_PIXELS = 2**18
# Round figures, with which the demo comes out about right.
_START_SECONDS, _CORE_SHARE_IN_USE = 6, 0.8
_SECONDS_A_VALUE, _BYTES_A_VALUE = {"bfv": 2.5e-7, "ckks": 9e-7}, {"bfv": 16, "ckks": 64}


class Estimate(NamedTuple):
    """Without any inversion attack or control."""

    seconds: float
    traffic_bytes: int


def estimate(experiment: Experiment) -> Estimate:
    settings, spec, counts = experiment.settings, experiment.spec, experiment.counts
    compute, batch = Compute.choose(settings.train.device, settings.train.precision), settings.train.batch_size
    halves, tried = (
        [compute.place(half) for half in build_halves(spec)],
        min(batch, max(2, _TRIED_PIXELS // spec.size**2)),
    )
    client_values = sum(it.numel() for it in halves[0].state_dict().values())

    def cost(module: nn.Module, *inputs: Tensor) -> float:
        return _seconds(lambda: module(*map(compute.move, inputs)), compute) * batch / tried

    client = cost(halves[0], torch.randn(tried, spec.channels, spec.size, spec.size))
    server = cost(halves[1], torch.randn(tried, *activation_shape(spec), requires_grad=True))
    attacker = 0.0
    if experiment.has_attack:
        generator = compute.place(Generator(spec, settings.attack.generator_width, settings.attack.generator_inputs))
        making = cost(generator, torch.randn(tried, generator.inputs), torch.zeros(tried, dtype=torch.int64))
        attacker = making + 3 * server

    schedule, encryption, cores = Schedule(experiment), settings.encryption, usable_cores()
    plans = [schedule.plan(number) for number in range(1, settings.rounds + 1)]
    batches = sum(len(it.roster) * it.steps for it in plans)
    turns = sum(len(it.roster) for it in plans[: settings.training_rounds])
    step, encrypted = client + server, encryption.fraction * client_values
    training = batches * step + attacker * sum(plans[it - 1].steps for it in schedule.attacked_rounds)
    if settings.is_inference:  # the thief trains after each round
        training += len(schedule.attacked_rounds) * settings.attack.offline_steps * (server + step / 4)
    averaging = turns * encrypted * _SECONDS_A_VALUE[encryption.scheme]
    scoring = (settings.rounds + 3) * counts.test_samples / batch * step / 2
    # A thief with images trains a server half, and the whole model alone.
    has_images = bool(settings.attack.samples or settings.attack.floor_samples)
    floor = settings.attack.offline_steps * (client / 3 + server + step) * has_images
    seconds = (training + averaging + scoring + floor * experiment.is_split) / max(1, _CORE_SHARE_IN_USE * cores)

    wire, has_replies = wire_format(spec), settings.sends_replies and not settings.is_inference
    exchanged = experiment.is_split * (
        wire.sample_bytes(compute.value_bytes) + has_replies * compute.value_bytes * math.prod(wire.shape)
    )
    update_bytes = encrypted * _BYTES_A_VALUE[encryption.scheme] + 4 * (client_values - encrypted)
    traffic = batches * batch * exchanged + turns * (4 * client_values + update_bytes)
    return Estimate(_START_SECONDS + seconds, round(traffic))


def _seconds(forward: Callable[[], Tensor], compute: Compute) -> float:
    """Of a batch's way there and back, on one thread, as a service mostly has. The first pass sets up the kernels."""
    threads, timings = torch.get_num_threads(), []
    torch.set_num_threads(1)
    for _ in range(3):
        began = time.perf_counter()
        with compute.autocast():
            total = forward().sum()
        if total.requires_grad:
            total.backward()
        total.item()  # waits for a GPU
        timings.append(time.perf_counter() - began)
    torch.set_num_threads(threads)
    return min(timings)
