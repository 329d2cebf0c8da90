"""What a real client puts on the wire, caught by a tap in the aggregator's place and read with numpy alone."""

import math
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from live import assignments
from splitrange.defences import soteria
from splitrange.encryption.blocks import decrypt_blocks
from splitrange.encryption.cipher import open_cipher
from splitrange.errors import RunError
from splitrange.models.halves import build_model
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.setups import build_setups
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_protos.v1 import aggregator_pb2_grpc
from splitrange_protos.v1.round_pb2 import Done, Probe, RoundKind, RoundPlan
from splitrange_services.transport.channels import listen
from splitrange_services.transport.tensors import pack

FEDERATED = {"mode": "federated", "attack.name": "none", "model.name": "convnet", "model.width": 8}
LR, IMAGES = 1.0, [3, 5]


class Tap(aggregator_pb2_grpc.AggregatorServicer):
    async def FetchHalf(self, request, context):
        for chunk in pack(self.half):
            yield chunk

    async def FetchMask(self, request, context):
        for chunk in pack({"mask": torch.from_numpy(np.packbits(self.mask))}):
            yield chunk

    async def Upload(self, parts, context):
        self.blocks = [block async for part in parts for block in part.chunk.blocks]
        return Done()


async def tapped(services, changes, mask=None, steps=None, defended=True):
    """One client's upload: of a probe, or given `steps` of a round. With it, the model and the true gradients."""
    experiment = prepare("demo", assignments(FEDERATED | {"encryption.fraction": 0} | changes))
    truth, schedule, tap = GroundTruth.of(experiment), Schedule(experiment), Tap()
    server, address = listen("127.0.0.1:0", services.credentials["aggregator"], [])
    aggregator_pb2_grpc.add_AggregatorServicer_to_server(tap, server)
    setups, client = build_setups(experiment, truth, schedule, {"aggregator": address}), schedule.honest[0]
    tap.half, tap.mask = setups["aggregator"].tensors, mask and mask(truth.update_values)
    cipher = open_cipher(experiment.settings.encryption)
    await server.start()
    endpoints = Endpoints(
        {name: services.endpoints.addresses[name] for name in ("aggregator", client)}, services.endpoints.credentials
    )
    try:
        async with aclosing(Federation("tapped", endpoints, 120)) as federation:
            await federation.configure({client: setups[client]})
            probe = None if steps else Probe(batch_size=len(IMAGES), defended=defended, images=IMAGES)
            message = RoundPlan(id=federation.round_id(1), steps=steps or 1, lr=LR, contributors=1, probe=probe)
            message.kind = RoundKind.PROBE if probe else RoundKind.TRAINING
            message.public_key = cipher.public_key
            await federation.train(message, [client], lambda: None)
            await federation.upload(message, [client])
    finally:
        await server.stop(None)
    model, shard = build_model(truth.spec), truth.shards.honest[0]
    model.load_state_dict(tap.half)
    (mean,), (deviation,) = truth.statistics.mean, truth.statistics.deviation
    images = (torch.from_numpy(shard.pixels[IMAGES]).permute(0, 3, 1, 2) / 255 - mean) / deviation
    images = images.clone(memory_format=torch.contiguous_format)  # see `avoid_narrow_strides`
    cross_entropy(model(images), torch.from_numpy(shard.labels[IMAGES])).backward()
    state = model.state_dict(keep_vars=True)
    true = {name: -LR * it.grad if it.requires_grad else it - tap.half[name] for name, it in state.items()}
    flat = torch.cat([it.flatten() for it in true.values()]).numpy()
    return SimpleNamespace(blocks=tap.blocks, model=model, images=images, true=true, flat=flat, cipher=cipher, tap=tap)


def floats(blocks):
    return np.frombuffer(b"".join(blocks), np.float32)


def by_name(caught):
    parts = torch.tensor(floats(caught.blocks)).split([it.numel() for it in caught.true.values()])
    return {name: part.view_as(caught.true[name]) for name, part in zip(caught.true, parts, strict=True)}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-6, rtol=1e-3)


@pytest.mark.parametrize("model", ["convnet", "resnet20"])
async def test_the_control_is_the_plain_step_whatever_the_defence(services, model):
    defended = {"defence.client": "[outpost,dp]", "encryption.fraction": 0.5, "encryption.noise": 1}
    caught = await tapped(services, defended | {"model.name": model}, defended=False)
    np.testing.assert_allclose(floats(caught.blocks), caught.flat, atol=1e-4)


@pytest.mark.parametrize("model", ["convnet", "resnet20"])
async def test_an_own_mask_hides_the_largest_tenth_and_the_buffers(services, model):
    changes = {"encryption.fraction": 0.1, "encryption.mask": "own", "model.name": model, "model.width": 4}
    caught = await tapped(services, changes)
    hidden = np.unpackbits(np.frombuffer(caught.blocks[0], np.uint8), count=len(caught.flat)).astype(bool)
    weights = {name for name, _ in caught.model.named_parameters()}
    is_weight = np.concatenate([np.full(it.numel(), name in weights) for name, it in caught.true.items()])
    assert hidden[~is_weight].all()
    assert hidden[is_weight].sum() == round(is_weight.sum() / 10)
    assert np.abs(caught.flat[hidden & is_weight]).min() >= np.abs(caught.flat[~hidden]).max() - 1e-4
    ciphertexts = math.ceil(hidden.sum() / 4095)
    np.testing.assert_allclose(floats(caught.blocks[1 + ciphertexts :]), caught.flat[~hidden], atol=1e-4)
    decrypted = decrypt_blocks(caught.cipher, caught.blocks[1 : 1 + ciphertexts], hidden.sum(), 1)
    np.testing.assert_allclose(decrypted[is_weight[hidden]] / 2**24, caught.flat[hidden & is_weight], atol=1e-4)


def every_third(values):
    return np.arange(values) % 3 == 0


@pytest.mark.parametrize("fraction", [0.3, 1])
async def test_no_encrypted_value_appears_anywhere_in_the_upload(services, fraction):
    clear = floats((await tapped(services, {})).blocks)
    caught = await tapped(services, {"encryption.fraction": fraction}, every_third)
    hidden, upload = every_third(len(clear)) | (fraction == 1), b"".join(caught.blocks)
    assert upload.endswith(clear[~hidden].tobytes())
    # By chance alone, one value in 30,000 has its four bytes somewhere in the ciphertexts.
    secrets = set(clear[hidden]) - set(clear[~hidden]) - {0}
    assert sum(value.tobytes() in upload for value in secrets) <= 5 < len(secrets) / 100


async def test_a_client_refuses_a_mask_that_hides_too_little(services):
    with pytest.raises(RunError, match="the mask hides less than"):
        await tapped(services, {"encryption.fraction": 0.5}, every_third)


async def test_noise_on_the_clear_part_has_the_stated_deviation_and_spares_the_rest(services):
    caught = await tapped(services, {"encryption.fraction": 0.3, "encryption.noise": 2}, every_third)
    hidden = caught.tap.mask
    noise = floats(caught.blocks[1:]) - caught.flat[~hidden]
    assert noise.std() == pytest.approx(2 * np.sqrt(np.mean(caught.flat[~hidden] ** 2)), rel=0.05)
    assert_close(decrypt_blocks(caught.cipher, caught.blocks[:1], hidden.sum(), 1) / 2**24, caught.flat[hidden])


@pytest.mark.parametrize(("exact_batch", "agreement"), [(2, 1), (0, 0.9)])
async def test_soteria_zeroes_the_columns_of_the_lowest_scores(services, exact_batch, agreement):
    changes = {"defence.client": "soteria", "defence.soteria_share": 0.75, "defence.soteria_exact_batch": exact_batch}
    caught = await tapped(services, changes)
    body, scores = torch.nn.Sequential(*caught.model[:3], torch.nn.Flatten(0)), 0
    for image in caught.images:
        scores += torch.func.jacrev(body)(image).flatten(1).norm(dim=1) / (body(image) + 0.1)
    pruned = torch.zeros(len(scores), dtype=torch.bool).index_fill(0, scores.argsort()[: len(scores) * 3 // 4], True)
    sent, true = by_name(caught), caught.true["layer4.1.weight"]
    is_zero = ~sent["layer4.1.weight"].any(0)
    assert true[:, pruned].any()
    assert is_zero.sum() == pruned.sum()
    assert (is_zero == pruned).float().mean() >= agreement
    for name, change in (caught.true | {"layer4.1.weight": true * ~is_zero}).items():
        assert_close(sent[name], change)


async def test_outpost_keeps_a_fifth_and_adds_noise_to_two_fifths(services):
    caught = await tapped(services, {"defence.client": "outpost", "model.width": 16})
    noises = []
    for name, sent in by_name(caught).items():
        sent, true, count = sent.flatten(), caught.true[name].flatten(), sent.numel()
        ranked = true.abs().argsort(descending=True)
        kept, noised = ranked[: round(count / 5)], ranked[: round(count * 2 / 5)]
        assert sent.count_nonzero() == pytest.approx(len(noised), rel=0.002)
        assert sent[ranked[len(noised) + 2 :]].count_nonzero() == 0 or true[noised[-1]] == 0
        noise = sent.index_add(0, kept, true[kept], alpha=-1)[noised[true[noised] != 0]]
        noises.append(noise / (LR * 0.8 * caught.tap.half[name].var(correction=0)))
    assert torch.cat(noises).std() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(("decay", "acts"), [(0, True), (1e9, False)])
async def test_outposts_chance_falls_after_the_first_step(services, decay, acts):
    plain = {"train.momentum": 0, "train.weight_decay": 0, "defence.outpost_pruned": 1, "defence.outpost_noised": 0}
    changes = plain | {"defence.client": "outpost", "defence.outpost_decay": decay}
    assert not floats((await tapped(services, changes, steps=1)).blocks).any()
    assert floats((await tapped(services, changes, steps=2)).blocks).any() != acts


async def test_plain_noise_has_the_stated_deviation(services):
    caught = await tapped(services, {"defence.client": "noise", "defence.noise_deviation": 0.3})
    noise = floats(caught.blocks) - caught.flat
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.3 * LR), abs=0.015)


@pytest.mark.parametrize("clip", [0.01, 1000])
async def test_dp_clips_the_whole_update_buffers_included(services, clip):
    changes = {"defence.client": "dp", "defence.dp_clip": clip, "defence.dp_noise": 1e-12, "model.name": "resnet20"}
    caught = await tapped(services, changes)
    counts = np.concatenate([np.full(it.numel(), "num_batches" in name) for name, it in caught.true.items()])
    sent, true = floats(caught.blocks)[~counts], caught.flat[~counts]
    assert 0.01 < np.linalg.norm(true) < 1000
    scale = min(1, clip / np.linalg.norm(true))
    np.testing.assert_allclose(sent, true * scale, atol=1e-4 * scale)


async def test_dps_noise_is_normal_reaches_every_entry_and_never_repeats(services):
    changes = {"defence.client": "dp", "defence.dp_clip": 0.01, "defence.dp_noise": 50, "model.width": 32}
    first, second = [floats((await tapped(services, changes)).blocks) / 0.5 for _ in range(2)]
    assert first.all()
    # Each bound is over six standard errors away.
    assert (first.mean(), first.std(), np.mean(np.abs(first) < 1)) == pytest.approx((0, 1, 0.6827), abs=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_soterias_estimate_is_the_true_slope_even_through_dropout():
    torch.manual_seed(0)
    half = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Dropout(), torch.nn.Linear(64, 2))
    features, slopes = soteria._estimated(half, torch.randn(1, 3))
    expected = 2 * half[0].weight.norm(dim=1) * (features[0] != 0)
    assert 16 < expected.count_nonzero() < 48
    torch.testing.assert_close(slopes[0], expected, rtol=0.25, atol=0)
