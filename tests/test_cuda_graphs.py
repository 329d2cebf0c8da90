"""Only where there is a GPU. The reference is the same training with no capture."""

import copy
import math
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

from splitrange import cuda_graphs
from splitrange.catalogue import MODELS, SCHEDULES
from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.defences.reply import ReplyDefence
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.emgan import Emgan
from splitrange.models.halves import build_halves, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.settings.attack_options import EmganOptions
from splitrange.settings.schema import DefenceSettings, ServerSettings, TrainSettings
from splitrange.training.behaviour import Honest
from splitrange.training.client import ClientTrainer
from splitrange.training.server import ServerRecipe

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

TRAIN = TrainSettings(batch_size=16)
STEPS = 16


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (seen.append(1), replay(graph)))
    return seen


def spec_of(name):
    return ModelSpec(name=name, width=8, cut=MODELS[name].cut, dropout=0.5, channels=3, size=32, classes=4)


def trained(spec, schedule, precision):
    """Every weight after a round of one honest client and EMGAN, with one reply in five withheld."""
    compute, random = Compute.choose(DEVICE, precision), np.random.default_rng(0)
    shard = Images(random.integers(0, 256, (64, 32, 32, 3), np.uint8), np.arange(64) % 4)
    statistics = PixelStatistics(mean=(0.5,) * 3, deviation=(0.3,) * 3)
    batches = BatchStream(shard, statistics, Augmentation(crop=2, rotate=5), compute, 0)
    with compute.seeded(0):
        start = build_halves(spec)
    options = EmganOptions(generators=2, generator_width=8, generator_inputs=8)
    attack = Emgan(options, AttackerKnowledge(spec, TRAIN, None, None, STEPS, compute, 0))
    behaviours = {"honest": Honest(batches, TRAIN.batch_size), "attacker": attack}
    clients = {name: ClientTrainer(it, [], spec, TRAIN, compute, 0) for name, it in behaviours.items()}
    recipe = ServerRecipe(ReplyDefence(DefenceSettings(), spec), True, TRAIN, ServerSettings(), compute, 0)
    server = resolve_name(SCHEDULES[schedule])(start.server, recipe)
    server.begin_round(list(clients), 0.01)
    for client in clients.values():
        client.begin_round(snapshot(start.client), 1, 0.01)
    for step in range(STEPS):
        for name, client in clients.items():
            reply = server.answer(name, *(it.cpu().contiguous() for it in client.ask())).gradient
            client.learn(None if step % 5 == 2 else reply.cpu().contiguous())
        server.end_step()
    server.end_round([])
    return [snapshot(it) for it in (server.half, attack.surrogate(), *(it.half for it in clients.values()))]


@pytest.mark.parametrize(
    ("model", "schedule", "precision"),
    [
        *((model, "sync", "bfloat16") for model in MODELS),
        *(("vgg11", schedule, "float32") for schedule in SCHEDULES),
    ],
)
def test_replayed_training_gives_the_same_bits(model, schedule, precision, monkeypatch, replays):
    replayed = trained(spec_of(model), schedule, precision)
    assert len(replays) > 5 * STEPS
    replays.clear()
    monkeypatch.setattr(cuda_graphs, "PASSES_BEFORE_CAPTURE", math.inf)
    torch.testing.assert_close(replayed, trained(spec_of(model), schedule, precision), rtol=0, atol=0)
    assert not replays


def test_a_second_pass_does_not_overwrite_one_that_awaits_its_gradient(replays):
    compute = Compute.choose(DEVICE, "float32")
    half = compute.place(build_halves(spec_of("vgg11")).client)
    plain, batches = copy.deepcopy(half), compute.move(torch.randn(20, 3, 32, 32)).chunk(10)
    for first, second in zip(batches[::2], batches[1::2], strict=True):
        (cuda_graphs.run_pass(half, first) * cuda_graphs.run_pass(half, second)).sum().backward()
        (plain(first) * plain(second)).sum().backward()
    assert replays
    torch.testing.assert_close(*([weight.grad for weight in it.parameters()] for it in (half, plain)))
