"""Federated mode and selective encryption through real services, against plain PyTorch and against each other."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import require_backend
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from plain_training import CPU, PLAIN, batches_of, sgd
from splitrange.catalogue import MODELS
from splitrange.encryption.masks import largest
from splitrange.models.halves import build_model
from splitrange_orchestrator.federation.round import train_and_average
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorStub
from splitrange_protos.v1.round_pb2 import RoundKind

FEDERATED = PLAIN | {"mode": "federated", "model.name": "resnet20"}


@pytest.mark.parametrize("model_name", MODELS)
async def test_rounds_equal_federated_averaging_written_out(services, model_name):
    sampled = {"model.name": model_name, "clients.count": 4, "clients.per_round": 3, "train.steps_per_round": 2}
    async with services.configured(FEDERATED | sampled) as run:
        assert "split-server" not in run.setups
        state, batches = (
            run.setups["aggregator"].tensors,
            {name: batches_of(run, name) for name in run.schedule.honest},
        )
        for number in (1, 2):
            start, ends, losses = CPU.place(build_model(run.truth.spec)), [], []
            start.load_state_dict(state)
            for name in run.schedule.plan(number).roster:
                model = copy.deepcopy(start)
                optimiser = sgd(model, fused=True)  # deep nets blow another rounding up within two steps
                for _ in range(2):
                    images, labels = batches[name].draw(16)
                    losses.append(cross_entropy(model(images), labels))
                    losses[-1].backward()
                    optimiser.step()
                    optimiser.zero_grad()
                ends.append(model.state_dict())
            played, state = await run.play(number)
            assert [batch.loss for batch in played.batches] == pytest.approx([it.item() for it in losses], abs=1e-5)
            expected = {name: (sum(end[name] for end in ends) / 3).to(state[name].dtype) for name in state}
            torch.testing.assert_close(state, expected, atol=1e-5, rtol=1e-4)


async def trained(services, changes):
    async with services.configured(changes | {"rounds": 3}) as run:
        rounds = [await run.play(number) for number in (1, 2, 3)]
    return rounds[-1][1], [played.uploads[0].sent_bytes for played, _ in rounds]


@pytest.mark.parametrize("mode", [FEDERATED, {"mode": "split"}], ids=["federated", "split"])
async def test_training_with_any_encrypted_fraction_is_training_with_none_to_the_bit(services, mode):
    clear, _ = await trained(services, mode | {"encryption.fraction": 0})
    uploads = []
    for fraction, mask, scheme, backend in [
        (1e-9, "shared", "bfv", "auto"),
        (0.1, "own", "ckks", "tenseal"),
        (0.5, "shared", "ckks", require_backend("pyfhel")),
        (0.999999, "shared", "bfv", "tenseal"),
        (1, "own", "bfv", "auto"),
    ]:
        keys = {"fraction": fraction, "mask": mask, "scheme": scheme, "backend": backend}
        state, sent = await trained(services, mode | {f"encryption.{key}": value for key, value in keys.items()})
        torch.testing.assert_close(state, clear, atol=0, rtol=0)
        uploads.append(sent)
    assert uploads[0][0] == uploads[-1][0] > 2 * uploads[0][2]
    # The split model has one tensor large enough to go in pairs, which saves one block of five.
    assert 5 * uploads[-1][2] == (4 if mode["mode"] == "split" else 5) * uploads[-1][0]


async def shared_mask(services, run, number):
    message = await run.federation.open_round(run.schedule.plan(number))
    async with services.channel("client-0", "aggregator") as channel:
        data = b"".join([chunk.data async for chunk in AggregatorStub(channel).FetchMask(message.id, timeout=60)])
    return np.unpackbits(np.frombuffer(data, np.uint8), count=run.truth.update_values).astype(bool)


async def test_the_shared_mask_hides_all_at_first_and_then_the_largest_of_the_average(services):
    async with services.configured(FEDERATED | {"encryption.fraction": 0.2}) as run:
        assert (await shared_mask(services, run, 1)).all()
        before, (_, after) = run.setups["aggregator"].tensors, await run.play(1)
        mask = await shared_mask(services, run, 2)
    sizes = np.concatenate([(after[name] - before[name]).abs().flatten() for name in before])
    always = ("running", "num_batches", "layer11.2.bias")
    is_always = np.concatenate(
        [np.full(it.numel(), any(word in name for word in always)) for name, it in before.items()]
    )
    assert mask[is_always].all()
    assert mask[~is_always].mean() == pytest.approx(0.2, abs=0.001)
    assert sizes[mask & ~is_always].min() >= sizes[~mask].max()


async def test_a_warm_up_round_changes_neither_half_but_moves_the_mask(services):
    async with services.configured({"encryption.fraction": 0.2}) as run:
        await train_and_average(replace(run.schedule.plan(1), kind=RoundKind.WARM_UP), run.federation)
        for holder in ("aggregator", "split-server"):
            torch.testing.assert_close(await run.half(holder, 1), run.setups[holder].tensors, atol=0, rtol=0)
        assert not (await shared_mask(services, run, 2)).all()


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.data())
def test_the_largest_are_those_of_a_stable_sort(sizes, data):
    count, sizes = data.draw(st.integers(0, len(sizes))), np.array(sizes, np.float32)
    assert set(np.flatnonzero(largest(sizes, count))) == set(np.argsort(-sizes, kind="stable")[:count])
