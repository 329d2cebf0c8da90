import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splitrange.compute import Compute
from splitrange.defences.loss_dispatch import LossDispatch
from splitrange.defences.reply import ReplyDefence, SeenBatch
from splitrange.models.halves import activation_shape, build_halves, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import DefenceSettings, ServerSettings, TrainSettings
from splitrange.training.schedules import SyncTrainer
from splitrange.training.server import ServerConfig

SPEC = ModelSpec(width=2, dropout=0.5, channels=1, size=32, classes=3)
HALF = build_halves(SPEC).server
ROSTER = [f"client-{number}" for number in range(5)]


def trainer_for(roster, half=HALF):
    compute = Compute.choose("cpu", "float32")
    config = ServerConfig(ReplyDefence(DefenceSettings(), SPEC), True, TrainSettings(), ServerSettings(), compute, 0)
    trainer = SyncTrainer(copy.deepcopy(half), config)
    trainer.begin_round(roster, lr=0.1)
    return trainer


def batch_of(client):
    random = torch.Generator().manual_seed(int(client[7:]))
    return torch.rand(6, *activation_shape(SPEC), generator=random), torch.randint(3, (6,), generator=random)


def step_in(order):
    trainer = trainer_for(ROSTER)
    replies = {client: trainer.forward_backward(client, *batch_of(client)).gradient for client in order}
    trainer.end_step()
    return snapshot(trainer.half) | replies


@given(st.permutations(ROSTER))
def test_the_order_of_arrival_changes_no_bit_even_with_dropout(order):
    torch.testing.assert_close(step_in(order), step_in(ROSTER), atol=0, rtol=0)


def test_batch_norm_buffers_take_one_step_towards_the_mean_of_the_clients():
    alone = []
    for client in ROSTER:
        half = copy.deepcopy(HALF)
        half(batch_of(client)[0])
        alone.append(dict(half.named_buffers()))
    together = step_in(ROSTER)
    for name in alone[0]:
        torch.testing.assert_close(together[name].float(), sum(it[name] for it in alone) / 5)


def test_only_a_few_batches_are_answered_ahead_of_their_turn():
    roster = [f"client-{number}" for number in range(30)]
    trainer = trainer_for(roster)
    assert list(filter(trainer.has_room_for, roster)) == roster[:8]
    for client in (roster[1], roster[0], roster[3]):
        trainer.forward_backward(client, *batch_of(client))
    assert list(filter(trainer.has_room_for, roster)) == roster[:10]


@pytest.mark.parametrize(
    ("beta", "withheld"), [(0.5, [[0, 0], [1, 0], [0, 1]]), (0, [[0, 0]] * 3), (1.6, [[0, 0], [1, 1], [1, 1]])]
)
def test_dispatch_withholds_below_beta_times_the_previous_steps_mean_loss(beta, withheld):
    defence, gradient, seen = LossDispatch(DefenceSettings(beta=beta), SPEC), torch.ones(1), []
    defence.begin_round(ROSTER[:2])
    for losses in [(0.1, 3.9), (0.6, 1.0), (0.41, 0.39)]:
        batches = [SeenBatch(client, gradient, gradient, loss) for client, loss in zip(ROSTER, losses, strict=False)]
        assert all(map(defence.admits, batches))
        seen.append([defence.reply(batch, gradient) is None for batch in batches])
        defence.end_step()
    assert seen == withheld
