"""Real services, called by a test that plays a client or the aggregator, and breaks the protocol."""

import pytest
import torch

from live import read_all, refusal
from splitrange.encryption.cipher import open_cipher
from splitrange.errors import RunError
from splitrange.models.halves import activation_shape
from splitrange_orchestrator.experiment.schedule import Round
from splitrange_protos.v1.aggregator_pb2 import InversionRequest
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorControlStub, AggregatorRefereeStub
from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceStub
from splitrange_protos.v1.round_pb2 import Probe, RoundId, RoundKind
from splitrange_protos.v1.split_server_pb2 import Query
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerStub
from splitrange_services.transport.tensors import pack
from uploads import update_parts, upload

ROSTER = ["client-0", "client-1", "client-2", "client-3"]


async def decrypt(services, parts):
    async with services.channel("aggregator", "key-service") as channel:
        return await read_all(KeyServiceStub(channel).Decrypt(iter(parts), timeout=60))


async def close_round(services, message):
    async with services.channel("orchestrator", "aggregator") as channel:
        return await AggregatorControlStub(channel).CloseRound(message.id, timeout=60)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda parts: parts[:-1], "stopped before its end"),
        (lambda parts: parts[:1] + parts[2:], "does not match its end"),
        (lambda parts: [parts[0], parts[2], parts[1], *parts[3:]], "does not match its end"),
        (lambda parts: parts[:-1] + parts[1:], "must be 5 blocks"),
        (lambda parts: parts + parts[-1:], "goes on after its last message"),
        (lambda parts: parts[1:], "must begin with its start"),
    ],
)
async def test_a_broken_upload_is_refused_and_leaves_the_average_to_the_others(services, spoil, cause):
    async with services.configured() as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        code, details = await refusal(upload(services, "client-0", spoil(update_parts(run, message, 2**30))))
        assert code == "INVALID_ARGUMENT"
        assert cause in details
        for client, steps in zip(ROSTER[1:], (1, 2, 6), strict=True):
            await upload(services, client, update_parts(run, message, steps * 2**20))
        await close_round(services, message)
        before, after = run.setups["aggregator"].tensors, await run.half("aggregator", 1)
    change = after["layer1.0.weight"] - before["layer1.0.weight"]
    torch.testing.assert_close(change, torch.full_like(change, 3 / 16))


async def test_an_upload_needs_the_roster_the_round_and_its_key_and_counts_once(services):
    async with services.configured() as run:
        stale = await run.federation.open_round(run.schedule.plan(1))
        message = await run.federation.open_round(run.schedule.plan(2))
        assert stale.public_key != message.public_key
        old_key = open_cipher(run.experiment.settings.encryption, stale.public_key)
        await upload(services, "client-1", update_parts(run, message))
        for client, parts, cause in [
            ("client-999", update_parts(run, message), "not in this round's roster"),
            ("client-1", update_parts(run, message), "has had its upload"),
            ("client-0", update_parts(run, stale), "not the open one"),
            ("client-0", update_parts(run, message, cipher=old_key), "not under this round's key"),
        ]:
            assert cause in (await refusal(upload(services, client, parts)))[1]
        assert "clients.minimum is 3" in (await refusal(close_round(services, message)))[1]


async def test_an_update_under_another_mask_or_key_is_refused(services):
    async with services.configured({"encryption.fraction": 0.1}) as run:
        await run.play(1)
        message = await run.federation.open_round(run.schedule.plan(2))
        assert (
            "not under this round's mask"
            in (await refusal(upload(services, "client-0", update_parts(run, message))))[1]
        )
        foreign = update_parts(run, message, cipher=open_cipher(run.experiment.settings.encryption))
        assert "not under this round's key" in (await refusal(upload(services, "client-0", foreign)))[1]


async def test_a_sum_that_fails_its_checksum_is_never_applied(services):
    async with services.configured() as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        for client in ROSTER:
            await upload(services, client, update_parts(run, message, 2**39))
        assert "fails its checksum" in (await refusal(close_round(services, message)))[1]
        torch.testing.assert_close(await run.half("aggregator", 1), run.setups["aggregator"].tensors, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("contributors", "cause"),
    [
        (ROSTER[:2], "clients.minimum is 3"),
        (["client-0"] * 3, "distinct members"),
        ([*ROSTER[:2], "client-999"], "distinct members"),
        (ROSTER[:3], "not the 3 contributors claimed"),
    ],
)
async def test_the_key_service_does_not_open_one_clients_update(services, contributors, cause):
    async with services.configured() as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        assert cause in (await refusal(decrypt(services, update_parts(run, message, 5, contributors))))[1]


@pytest.mark.parametrize("minimum", [1, 3])
async def test_a_key_decrypts_once_whether_or_not_that_succeeds(services, minimum):
    async with services.configured({"clients.minimum": minimum}) as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        parts = update_parts(run, message, 5, ROSTER[:minimum])
        await (decrypt(services, parts) if minimum == 1 else refusal(decrypt(services, parts)))
        assert await refusal(decrypt(services, parts)) == ("FAILED_PRECONDITION", "this round's key has been used")


@pytest.mark.parametrize(
    ("client", "change", "cause"),
    [
        ("client-0", {"activation": lambda it: it[:4]}, "activation must be"),
        ("client-0", {"activation": lambda it: it.long()}, "activation must be"),
        ("client-0", {"activation": lambda it: it / 0}, "activation is not finite"),
        ("client-0", {"labels": lambda it: it + 10}, "labels must be from 0 to 9"),
        ("client-0", {"labels": lambda it: it - 100}, "labels must be from 0 to 9"),
        ("client-0", {"step": lambda it: 1}, "the next step is 0"),
        ("client-0", {"id": lambda it: RoundId(run=it.run, round=1, attempt=2)}, "not the open one"),
        ("client-999", {}, "not in this round's roster"),
    ],
)
async def test_a_bad_query_is_refused_with_its_cause(services, client, change, cause):
    async with services.configured() as run, services.channel(client, "split-server") as channel:
        message = await run.federation.open_round(run.schedule.plan(1))
        activation = torch.ones(8, *activation_shape(run.truth.spec))
        fields = {"id": message.id, "step": 0, "activation": activation, "labels": torch.zeros(8, dtype=torch.int64)}
        fields |= {name: spoil(fields[name]) for name, spoil in change.items()}
        (chunk,) = pack({name: fields[name] for name in ("activation", "labels")})
        call = SplitServerStub(channel).Exchange(timeout=60)
        await call.write(Query(id=fields["id"], step=fields["step"], chunk=chunk))
        assert cause in (await refusal(call))[1]


async def test_a_probe_is_never_decrypted_and_a_cancelled_attack_frees_the_aggregator(services):
    endless = {
        "inversion.attack": "ig",
        "inversion.iterations": 10**6,
        "encryption.fraction": 0.5,
        "clients.minimum": 1,
    }
    async with services.configured(endless) as run, services.channel("orchestrator", "aggregator") as channel:
        await run.play(1)
        probe = Probe(batch_size=1, defended=True, images=[0])
        message = await run.federation.open_round(
            Round(2, run.schedule.honest[:1], 1, 0.1, kind=RoundKind.PROBE, probe=probe)
        )
        await run.federation.train(message, run.schedule.honest[:1], lambda: None)
        await run.federation.upload(message, run.schedule.honest[:1])
        assert "a sum of 0 updates stays closed" in (await refusal(close_round(services, message)))[1]
        attack = AggregatorRefereeStub(channel).Invert(InversionRequest(id=message.id, adaptive=True), timeout=60)
        assert (await attack.read()).HasField("share_done")
        attack.cancel()
        assert await run.half("aggregator", 2)


async def test_a_client_uploads_nothing_that_it_has_not_trained(services):
    async with services.configured() as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        await run.federation.train(message, ROSTER, lambda: None)
        await run.federation.upload(message, ROSTER)
        with pytest.raises(RunError, match="no update to upload"):
            await run.federation.upload(message, ROSTER)
