import pytest
import torch

from live import refusal
from splitrange.defences.peer_check import PeerCheck
from splitrange.defences.reply import SeenBatch
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import ReplyDefenceSettings
from splitrange_orchestrator.federation.round import train_and_average
from splitrange_protos.v1.client_pb2_grpc import ClientControlStub

SPEC = ModelSpec(channels=1, size=8, classes=5)
MEANS = torch.randn(5, 8, 6, 6, generator=torch.Generator().manual_seed(0))
REFUSER = """
from splitrange.defences.reply import ReplyDefence
from splitrange.settings.section import Section

class Refuser(ReplyDefence):
    class Options(Section):
        refused: list[str]

    def admits(self, batch):
        return batch.client not in self.options.refused
"""


def admissions(means_by_step, labels_of=lambda client: torch.arange(30) % 5):
    """Each step is a list of the clients' class means. Gives, for each client, whether each batch was admitted."""
    defence, random = PeerCheck(ReplyDefenceSettings(), SPEC), torch.Generator().manual_seed(1)
    defence.begin_round([])
    admitted = []
    for step in means_by_step:
        admitted.append([])
        for client, means in enumerate(step):
            labels = labels_of(client)
            activation = means[labels] + 2 * torch.randn(len(labels), 8, 6, 6, generator=random)
            admitted[-1].append(defence.admits(SeenBatch(f"client-{client}", activation, labels, 1.0)))
        defence.end_step()
    return [list(column) for column in zip(*admitted, strict=True)]


@pytest.mark.parametrize(
    "wrong",
    [MEANS.roll(1, 0), MEANS + 3, MEANS.mean(0).expand_as(MEANS), MEANS * 1e30],
    ids=["other names", "shifted", "no classes", "huge"],
)
def test_a_client_whose_classes_differ_is_never_admitted_and_the_others_are_after_one_batch(wrong):
    *honest, odd = admissions([[MEANS] * 4 + [wrong]] * 20)
    assert odd == [False] * 20
    assert honest == [[False] + [True] * 19] * 4


def test_two_alike_do_not_outvote_five():
    admitted = admissions([[MEANS] * 5 + [MEANS.roll(1, 0)] * 2] * 10)
    assert [sum(it) for it in admitted] == [9] * 5 + [0] * 2


def test_a_client_is_let_back_in_when_it_looks_like_the_others():
    *_, odd = admissions([[MEANS] * 3 + [-MEANS]] * 5 + [[MEANS] * 4] * 15)
    assert (odd[5], odd[-1]) == (False, True)


def test_clients_with_no_class_in_common_are_not_judged():
    assert admissions([[MEANS] * 5] * 5, lambda client: torch.full((8,), client)) == [[False] + [True] * 4] * 5


@pytest.fixture(scope="module")
def refusing(tmp_path_factory):
    (file := tmp_path_factory.mktemp("plugins") / "refuser.py").write_text(REFUSER)
    return lambda *names: {"defence.reply": f"{file}:Refuser", "defence.refused": list(names)}


@pytest.mark.parametrize("schedule", ["sync", "v1"])
async def test_a_refused_attacker_leaves_no_trace_in_either_half(services, refusing, schedule):
    states, changes = [], {"server.schedule": schedule}
    async with services.configured(changes) as run:
        attacker = run.schedule.attacker
    for attack in ("emgan", "gm-me"):
        async with services.configured(changes | refusing(attacker) | {"attack.name": attack}) as run:
            played, state = await run.play(1)
        states.append(state)
        assert sorted(played.contributors) == sorted(run.schedule.honest)
        assert all(it.refused == it.withheld == (it.client == attacker) for it in played.batches)
    torch.testing.assert_close(*states, atol=0, rtol=0)


async def test_the_aggregator_refuses_a_suspect_that_uploads_unasked(services, refusing):
    async with services.configured(refusing("client-1")) as run:
        await train_and_average(run.schedule.plan(1), run.federation)
        upload = ClientControlStub(run.federation.channels["client-1"]).Upload(run.federation.round_id(1), timeout=60)
        assert "not in this round's roster" in (await refusal(upload))[1]


async def test_with_too_few_trusted_clients_nothing_is_uploaded_or_averaged(services, refusing):
    async with services.configured(refusing("client-0", "client-1")) as run:
        played, _ = await run.play(1)
        torch.testing.assert_close(await run.half("aggregator", 1), run.setups["aggregator"].tensors, atol=0, rtol=0)
    assert not played.uploads
