"""Training through real services, against plain PyTorch in this process."""

import copy
from itertools import permutations

import pytest
import torch
from torch.nn.functional import cross_entropy

from live import read_all
from plain_training import CPU, PLAIN, batches_of, sgd
from splitrange.models.halves import build_model
from splitrange_protos.v1.client_pb2_grpc import ClientControlStub
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerControlStub


def initial_model(run):
    model = build_model(run.truth.spec)
    model.load_state_dict(run.setups["aggregator"].tensors | run.setups["split-server"].tensors)
    return CPU.place(model)


async def play(run, number):
    played, state = await run.play(number)
    return played.batches, state


@pytest.mark.parametrize(("cut", "rounds", "steps"), [(6, 5, 1), (6, 2, 3), (1, 2, 2), (8, 2, 2), (10, 2, 2)])
async def test_one_clients_split_training_equals_the_unsplit_models_step_for_step(services, cut, rounds, steps):
    alone = {"clients.count": 1, "clients.minimum": 1, "model.cut": cut, "train.steps_per_round": steps}
    async with services.configured(PLAIN | alone | {"rounds": rounds}) as run:
        model, batches = initial_model(run), batches_of(run, "client-0")
        optimiser = sgd(model)
        for number in range(1, rounds + 1):
            records, state = await play(run, number)
            assert len(records) == steps
            for record in records:
                images, labels = batches.draw(16)
                loss = cross_entropy(model(images), labels)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                assert record.loss == pytest.approx(loss.item(), abs=1e-5)
            torch.testing.assert_close(state, dict(model.state_dict()), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("sum_limit", "scale"), [(1, 1 / 3), (2, 2 / 3), (5, 1)])
async def test_three_clients_equal_the_literal_algorithm(services, sum_limit, scale):
    async with services.configured(PLAIN | {"server.sum_limit": sum_limit, "train.steps_per_round": 2}) as run:
        model = initial_model(run)
        server, clients = model[6:], {name: copy.deepcopy(model[:6]) for name in run.schedule.clients}
        batches = {name: batches_of(run, name) for name in clients}
        optimisers = [sgd(half) for half in (server, *clients.values())]
        for _ in range(2):
            for name, client in clients.items():
                images, labels = batches[name].draw(16)
                cross_entropy(server(client(images)), labels).backward()
            for parameter in server.parameters():
                parameter.grad *= scale
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
        _, state = await play(run, 1)

    halves = [client.state_dict() for client in clients.values()]
    expected = {name: (sum(half[name] for half in halves) / 3).to(state[name].dtype) for name in halves[0]}
    expected |= {name: parameter.detach() for name, parameter in server.named_parameters()}
    torch.testing.assert_close({name: state[name] for name in expected}, expected, atol=1e-5, rtol=1e-4)


async def test_the_papers_18_mb_client_half_crosses_both_ways(services):
    full_size = {"model.width": 64, "data.size": 32, "clients.count": 1, "clients.minimum": 1}
    async with services.configured(PLAIN | full_size | {"train.steps_per_round": 1}) as run:
        model = initial_model(run)
        images, labels = batches_of(run, "client-0").draw(16)
        cross_entropy(model(images), labels).backward()
        sgd(model).step()
        _, state = await play(run, 1)
    assert sum(tensor.nbytes for tensor in run.setups["aggregator"].tensors.values()) > 18e6
    torch.testing.assert_close(state, dict(model.state_dict()), atol=1e-5, rtol=1e-4)


async def test_an_activation_over_grpcs_message_limit_crosses(services):
    wide = {"model.width": 32, "model.cut": 1, "data.size": 48, "train.batch_size": 64, "train.steps_per_round": 1}
    async with services.configured(PLAIN | wide | {"clients.count": 1, "clients.minimum": 1}) as run:
        (record,), _ = await play(run, 1)
        images, labels = batches_of(run, "client-0").draw(64)
        assert record.reply_bytes > 4 * 2**20
        assert record.loss == pytest.approx(cross_entropy(initial_model(run)(images), labels).item(), 1e-5)


async def test_a_withheld_reply_skips_the_clients_whole_step_but_not_the_servers(services):
    withholding = {"defence.reply": "loss-dispatch", "defence.beta": 1000}
    async with services.configured(PLAIN | withholding) as run:
        first_steps, first = await play(run, 1)
        later_steps, later = await play(run, 2)
    assert [batch.withheld for batch in first_steps + later_steps] == [False] * 3 + [True] * 15
    assert all(batch.reply_bytes == 0 for batch in later_steps)
    assert torch.equal(first["layer1.0.weight"], later["layer1.0.weight"])
    assert not torch.equal(first["layer11.weight"], later["layer11.weight"])


def assert_same_weights(state, *halves):
    expected = {name: parameter.detach() for half in halves for name, parameter in half.named_parameters()}
    torch.testing.assert_close({name: state[name] for name in expected}, expected, atol=1e-5, rtol=1e-4)


async def test_v1_equals_averaging_whole_models_that_trained_apart(services):
    async with services.configured(PLAIN | {"server.schedule": "v1"}) as run:
        models = []
        for name in run.schedule.clients:
            models.append(model := initial_model(run))
            batches, optimiser = batches_of(run, name), sgd(model)
            for _ in range(3):
                images, labels = batches.draw(16)
                optimiser.zero_grad()
                cross_entropy(model(images), labels).backward()
                optimiser.step()
        _, state = await play(run, 1)
    expected = {name: (sum(it.state_dict()[name] for it in models) / 3).to(state[name]) for name in state}
    torch.testing.assert_close(state, expected, atol=1e-5, rtol=1e-4)


async def test_v2_equals_a_step_for_each_batch_in_some_order(services):
    async with services.configured(PLAIN | {"server.schedule": "v2", "train.steps_per_round": 1}) as run:
        gaps = []
        _, state = await play(run, 1)
        for order in permutations(run.schedule.clients):
            model = initial_model(run)
            optimiser = sgd(model[6:])
            for name in order:
                images, labels = batches_of(run, name).draw(16)
                optimiser.zero_grad()
                cross_entropy(model(images), labels).backward()
                optimiser.step()
            gaps.append(max(float((state[name] - it).abs().max()) for name, it in model[6:].state_dict().items()))
    assert sorted(gap < 1e-5 for gap in gaps) == [False] * 5 + [True]


async def test_under_v2_a_client_waits_for_no_other(services):
    async with services.configured(PLAIN | {"server.schedule": "v2", "defence.reply": "loss-dispatch"}) as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        for name in run.schedule.clients:
            await read_all(ClientControlStub(run.federation.channels[name]).Train(message, timeout=60))
        records = await read_all(
            SplitServerControlStub(run.federation.channels["split-server"]).FollowRound(message.id)
        )
    assert [[batch.client for batch in it.batches] for it in records] == [run.schedule.clients] * 3


async def test_a_frozen_target_answers_as_in_evaluation_and_does_not_change(services):
    frozen = {"train.frozen_rounds": 1, "attack.name": "emgan", "attack.start_round": 2, "model.dropout": 0.5}
    async with services.configured(PLAIN | frozen) as run:
        _, trained = await play(run, 1)
        played, after = await run.play(2)
        model, batches = initial_model(run).eval(), batches_of(run, run.schedule.honest[0])
    torch.testing.assert_close(after, trained, atol=0, rtol=0)
    assert not played.uploads
    model.load_state_dict(trained)
    expected = [cross_entropy(model(images), labels).item() for images, labels in (batches.draw(16) for _ in range(6))]
    losses = [batch.loss for batch in played.batches if batch.client == run.schedule.honest[0]]
    assert losses == pytest.approx(expected[3:], abs=1e-5)


async def test_l1_equals_a_penalty_in_the_loss(services):
    alone = {"clients.count": 1, "clients.minimum": 1, "defence.client": "l1", "defence.l1_weight": 0.01}
    async with services.configured(PLAIN | alone | {"train.steps_per_round": 1}) as run:
        model, (images, labels) = initial_model(run), batches_of(run, "client-0").draw(16)
        (cross_entropy(model(images), labels) + 0.01 * sum(it.abs().sum() for it in model[:6].parameters())).backward()
        sgd(model).step()
        assert_same_weights((await play(run, 1))[1], model)


async def test_under_local_heads_nobody_gets_a_reply_and_the_server_half_has_no_say_in_the_client_half(services):
    halves = []
    for dropout in (0, 0.9):  # which only the server half has
        changes = {"defence.client": "local-heads", "attack.name": "emgan", "model.dropout": dropout}
        async with services.configured(PLAIN | changes) as run:
            batches, state = await play(run, 1)
            halves.append(await run.half("aggregator", 1))
            before = initial_model(run).state_dict()
        assert [batch.reply_bytes for batch in batches] == [0] * 12
        assert not any(torch.equal(state[name], before[name]) for name in ("layer1.0.weight", "layer11.weight"))
    torch.testing.assert_close(*halves, atol=0, rtol=0)
