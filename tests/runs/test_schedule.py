from collections import Counter

import pytest

from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.setups import build_setups
from splitrange_orchestrator.launch.cores import share_cores
from splitrange_protos.v1.round_pb2 import RoundKind


def schedule_of(*assignments):
    return Schedule(prepare("demo", assignments))


def test_the_attacker_joins_at_its_round_and_is_then_drawn_like_any_client():
    schedule = schedule_of("rounds=1010", "attack.start_round=11", "clients.count=9", "clients.per_round=3")
    rosters = [schedule.plan(number).roster for number in range(1, 1011)]
    assert all(len(set(roster)) == 3 and roster == sorted(roster) for roster in rosters)
    assert not any(schedule.attacker in roster for roster in rosters[:10])
    draws = Counter(name for roster in rosters[10:] for name in roster)
    assert [draws[name] for name in schedule.clients] == pytest.approx([300] * 10, abs=50)


@pytest.mark.parametrize(("start", "present"), [("auto", [True, True, True]), (2, [False, True, True])])
def test_the_attacker_joins_in_the_first_round_unless_told_otherwise(start, present):
    schedule = schedule_of("rounds=3", f"attack.start_round={start}")
    assert [schedule.attacker in schedule.plan(number).roster for number in (1, 2, 3)] == present


@pytest.mark.parametrize("per_round", [3, 5])
@pytest.mark.parametrize(("queries", "paid_for"), [(1536, 1), (4607, 2), (4608, 3)])
def test_a_budget_buys_the_last_rounds_that_the_attacker_is_drawn_for(queries, paid_for, per_round):
    def attacked(*more):
        schedule = schedule_of(f"clients.per_round={per_round}", *more)
        return [number for number in range(1, 19) if schedule.attacker in schedule.plan(number).roster]

    assert attacked(f"attack.queries={queries}") == attacked()[-paid_for:]


def test_gm_me_takes_only_the_rounds_that_it_wants():
    assert schedule_of("attack.name=gm-me", "attack.gm_query_steps=49").attacked_rounds == {16, 17, 18}


def test_train_me_is_in_no_round():
    schedule = schedule_of("attack.name=train-me", "attack.samples=50")
    assert all(schedule.plan(number).roster == sorted(schedule.honest) for number in range(1, 19))


def test_the_authors_train_me_is_in_every_round():
    assert schedule_of("attack.name=train-me-online", "attack.samples=50").attacked_rounds == set(range(1, 19))


def test_idle_rounds_have_no_learning_rate_and_do_not_move_the_drops():
    schedule = schedule_of("rounds=10", "train.idle_rounds=2", "train.lr_drops=[0.3]")
    assert [schedule.plan(number).lr for number in range(1, 6)] == pytest.approx([0, 0, 0.02, 0.004, 0.004])


def test_frozen_rounds_leave_the_training_rounds_as_they_are_and_start_the_learning_rate_again():
    plain, longer = schedule_of("rounds=10"), schedule_of("rounds=20", "train.frozen_rounds=10")
    plans = [longer.plan(number) for number in range(1, 21)]
    assert plans[:10] == [plain.plan(number) for number in range(1, 11)]
    assert [(it.lr, it.kind) for it in plans[10:]] == [(it.lr, RoundKind.FROZEN) for it in plans[:10]]


def test_the_attacker_can_have_any_id():
    assert len({schedule_of(f"seed={seed}").attacker for seed in range(30)}) == 5


def test_the_learning_rate_drops_after_the_stated_shares_of_the_rounds():
    schedule = schedule_of("rounds=200", "train.lr=1", "train.lr_drops=[0.3,0.55,0.8]")
    rates = [schedule.plan(number).lr for number in (1, 60, 61, 110, 111, 160, 161, 200)]
    assert rates == pytest.approx([1, 1, 0.2, 0.2, 0.04, 0.04, 0.008, 0.008])


def test_honest_clients_have_the_same_images_and_seeds_with_and_without_the_attacker():
    def honest_briefings(attack):
        experiment = prepare("demo", ["attack.samples=50", f"attack.name={attack}"])
        schedule = Schedule(experiment)
        setups = build_setups(
            experiment, GroundTruth.of(experiment), schedule, dict.fromkeys(schedule.parties, "host:1")
        )
        return [setups[name] for name in schedule.honest]

    for attacked, alone in zip(honest_briefings("emgan"), honest_briefings("none"), strict=True):
        assert attacked.setup == alone.setup
        assert (attacked.tensors["pixels"].pixels == alone.tensors["pixels"].pixels).all()


@pytest.mark.parametrize("assignment", ["attack.name=emgan", "attack.name=none", "mode=federated"])
@pytest.mark.parametrize("cores", [1, 2, 3, 8, 16, 64])
def test_threads_beyond_one_a_party_always_have_cores_of_their_own(cores, assignment):
    experiment = prepare("demo", [assignment])
    schedule = Schedule(experiment)
    shares = share_cores(experiment, schedule, cores)
    assert min(share.threads for share in shares.values()) == 1
    assert sum(share.threads for share in shares.values() if share.threads > 1) <= cores
    if schedule.attacker:
        assert shares[schedule.attacker].threads == max(share.threads for share in shares.values())
