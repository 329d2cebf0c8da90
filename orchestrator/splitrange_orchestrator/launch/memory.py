"""How much memory a run will take on this machine, and refusing one that cannot fit."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from rich.filesize import decimal
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from splitrange.catalogue import ATTACK
from splitrange.compute import Compute
from splitrange.errors import InputError
from splitrange.extraction.generator import Generator
from splitrange.models.halves import activation_shape, build_halves, meta_halves
from splitrange.models.spec import ModelSpec
from splitrange.settings.plugins import needs_of
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.launch.cores import usable_cores

# All factors here were fitted to each party's measured peak. benchmarks/memory_estimates.py checks them on other runs.
_LIBRARIES, _OWN_MODEL, _A_PARTY, _A_WORKER = 9.5e8, 3e8, 3.6e7, 2.5e7
# A pass takes this many times what autograd keeps of it.
_PASS = 2.2
# The peak is rarely further below the estimate than this.
_SURELY = 0.75
_LARGEST_TRIED = 64
_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BATCHES = "lower train.batch_size, data.size or clients.per_round"
_WEIGHTS = "choose a smaller model or model.width, or lower clients.per_round"


class Memory(NamedTuple):
    """`parts` are in bytes, by what would lessen each."""

    parts: dict[str, float]
    is_on_gpu: bool

    @property
    def total(self) -> int:
        return round(sum(self.parts.values()))


class _Size(NamedTuple):
    """In bytes: a module's state, and what autograd keeps of one image's pass through it."""

    state: int
    kept: int


def machine_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _GROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def require_room(memory: Memory) -> str | None:
    """Raises if it surely cannot fit, and gives a warning if it may not. A GPU's own memory is not known."""
    if memory.is_on_gpu or memory.total <= (there := machine_memory()):
        return None
    cure = max(memory.parts, key=memory.parts.__getitem__)
    problem = f"these settings need about {decimal(memory.total)} of memory, and there is {decimal(there)}; {cure}"
    if _SURELY * memory.total > there:
        raise InputError(problem)
    return f"The run may be killed: {problem}."


def estimate_memory(experiment: Experiment) -> Memory:
    """Of all of its processes together, at their peak."""
    settings, spec = experiment.settings, experiment.spec
    compute = Compute.choose(settings.train.device, settings.train.precision)
    with compute.seeded(0):
        client, server = _halves(spec, compute)
        parts: dict[str, float] = {}
        for cure, size in (*_training(experiment, client, server), *_attacks(experiment, client, server, compute)):
            parts[cure] = parts.get(cure, 0) + size
    return Memory(parts, compute.device.type == "cuda")


def _halves(spec: ModelSpec, compute: Compute) -> list[_Size]:
    if spec.is_built_in and spec.size > _LARGEST_TRIED:  # their maps grow with the image
        smaller = _halves(spec.model_copy(update={"size": _LARGEST_TRIED}), compute)
        growth = (spec.size / _LARGEST_TRIED) ** 2
        return [
            _Size(_bytes(half), round(it.kept * growth)) for half, it in zip(meta_halves(spec), smaller, strict=True)
        ]
    client, server = map(compute.place, build_halves(spec))
    return [
        _size(client, compute, lambda count: [torch.randn(count, spec.channels, spec.size, spec.size)]),
        _size(server, compute, lambda count: [torch.randn(count, *activation_shape(spec)).requires_grad_()]),
    ]


def _bytes(module: nn.Module) -> int:
    return sum(it.nbytes for it in module.state_dict().values())


def _training(experiment: Experiment, client: _Size, server: _Size) -> Iterator[tuple[str, float]]:
    settings, spec, counts = experiment.settings, experiment.spec, experiment.counts
    batch, is_encrypted = settings.train.batch_size * bool(settings.rounds), bool(settings.encryption.fraction)
    drawn = min(counts.clients, counts.per_round * settings.rounds)
    at_once = counts.per_round if experiment.is_split else min(counts.per_round, usable_cores())
    yield "there is too little for any run", _LIBRARIES + _OWN_MODEL * (not spec.is_built_in)
    yield "lower clients.count", _A_PARTY * (counts.clients + 3) + _A_WORKER * at_once
    yield _BATCHES, _PASS * batch * (at_once * client.kept + server.kept)
    # The orchestrator scores, and then trains a thief, while the services still hold what they had.
    scored = max(4, 2**17 // spec.size**2) / 3
    yield _BATCHES, (client.kept + server.kept) * max(scored, 1.4 * settings.train.batch_size * experiment.is_split)
    yield _WEIGHTS, 9 * (client.state + server.state) + (10 + 12 * is_encrypted) * client.state
    if experiment.is_split:
        copies = 3 * at_once + 4 if settings.server.schedule == "v1" else 5 + min(at_once, 8)
        yield _WEIGHTS, copies * server.state + at_once * (3 + 2 * is_encrypted) * client.state
        yield "lower clients.count", 2 * drawn * client.state
        yield _BATCHES, 20 * at_once * batch * math.prod(activation_shape(spec))
    else:  # a client that has trained waits for its turn to upload
        yield _WEIGHTS, min(counts.per_round, at_once + 4) * (3 + is_encrypted) * client.state
    # Large arrays are mapped from files, and need not stay in memory.
    pixels = (counts.train_samples + counts.test_samples) * spec.channels * spec.size**2
    yield "lower data.train_samples or data.size", 2 * min(pixels, 2**28)


def _attacks(experiment: Experiment, client: _Size, server: _Size, compute: Compute) -> Iterator[tuple[str, float]]:
    settings, spec, batch = experiment.settings, experiment.spec, experiment.settings.train.batch_size
    attack, inversion = settings.attack, settings.inversion
    if experiment.has_attack:
        yield _WEIGHTS, 6 * server.state
        yield _BATCHES, _PASS * batch * server.kept
    if experiment.has_attack and needs_of(ATTACK, attack.name).queries and attack.generators:
        generator = compute.place(Generator(spec, attack.generator_width, attack.generator_inputs))
        size = _size(generator, compute, lambda it: [torch.randn(it, generator.inputs), torch.zeros(it).long()])
        yield "lower attack.generators or attack.generator_width", 3.7 * attack.generators * size.state
        yield "lower train.batch_size or attack.generator_width", _PASS * batch * size.kept
    if settings.activation_attack:
        values = math.prod(activation_shape(spec)) + spec.channels * spec.size**2
        yield "lower inversion.decoder_steps or data.size", 16 * min(2**27, 8 * inversion.decoder_steps * values)
    if settings.attacks_updates:
        images = max(inversion.images, experiment.counts.per_round * inversion.batch_size)
        updates = math.ceil(inversion.images / inversion.batch_size)
        yield "lower inversion.images or inversion.batch_size", 5 * updates * client.state + 8 * images * client.kept


def _size(module: nn.Module, compute: Compute, inputs: Callable[[int], list[Tensor]]) -> _Size:
    """Counts what autograd would keep, and keeps none of it, as that may be just what does not fit."""

    def kept_of(count: int) -> int:
        storages: dict[StorageWeakRef, int] = {}

        def note(tensor: Tensor) -> None:
            storages[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

        with compute.autocast(), torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: torch.empty(0)):
            module(*map(compute.move, inputs(count)))
        return sum(storages.values())

    return _Size(_bytes(module), max(0, kept_of(3) - kept_of(2)))
