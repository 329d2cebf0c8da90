"""A test plays one client of a real round, and misbehaves. The others must go on."""

import asyncio
import hashlib
import urllib.request
from dataclasses import replace
from itertools import islice

import grpc
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from command import read_result, read_rounds
from live import refusal
from splitrange.errors import ProtocolError
from splitrange.models.halves import activation_shape
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_protos.v1 import client_pb2_grpc
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorStub
from splitrange_protos.v1.client_pb2 import Progress
from splitrange_protos.v1.round_pb2 import Cost, RoundId, RoundPlan
from splitrange_protos.v1.split_server_pb2 import Query
from splitrange_protos.v1.tensor_pb2 import TensorChunk, TensorHeader
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.transport.channels import listen
from splitrange_services.transport.tensors import pack
from uploads import update_parts, upload

HOSTILE = "client-0"
# Ten, so that the server must also make room past the one that it waits for.
MANY = {"clients.count": 10, "attack.name": "none", "defence.reply": "loss-dispatch", "encryption.fraction": 0}


def refusals(services, party):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(f"http://{services.endpoints.metrics_addresses[party]}/metrics", timeout=60).read().decode()
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    return {
        (it.labels["caller"], it.labels["code"]): it.value for it in samples if it.name == "splitrange_rpc_errors_total"
    }


def query(run, message, value=1.0, label=0, **fields):
    activation = torch.full((8, *activation_shape(run.truth.spec)), value)
    (chunk,) = pack({"activation": activation, "labels": torch.full((8,), label)})
    return Query(**{"id": message.id, "chunk": chunk} | fields).SerializeToString()


QUERIES = {
    "nan": (lambda *it: query(*it, value=float("nan")), "OUT_OF_RANGE"),
    "huge": (lambda *it: query(*it, value=1e30), "OUT_OF_RANGE"),
    "label": (lambda *it: query(*it, label=2**40), "INVALID_ARGUMENT"),
    "round": (lambda *it: query(*it, id=RoundId(run="another")), "FAILED_PRECONDITION"),
    "headers": (lambda *it: query(*it, chunk=TensorChunk(headers=[TensorHeader()] * 10**5)), "INVALID_ARGUMENT"),
    "garbage": (lambda *it: b"\xff" * 99, "INVALID_ARGUMENT"),
    "oversized": (lambda *it: bytes(5 * 2**20), "RESOURCE_EXHAUSTED"),
}


async def server_half_after(run, message, clients):
    training = await run.federation.train(message, clients, lambda: None)
    assert len(training.batches) == len(clients) * message.steps
    return await run.half("split-server", 1)


@pytest.mark.parametrize(("kind", "schedule"), [*((kind, "sync") for kind in QUERIES), ("nan", "v1")])
async def test_a_bad_query_leaves_the_round_as_if_its_client_had_not_been_drawn(services, kind, schedule):
    async with services.configured(MANY | {"server.schedule": schedule}) as run:
        plan = run.schedule.plan(1)
        message, others = await run.federation.open_round(plan), plan.roster[1:]
        async with services.channel(HOSTILE, "split-server") as channel:
            call = channel.unary_stream("/splitrange.v1.SplitServer/Exchange")(
                QUERIES[kind][0](run, message), timeout=60
            )
            half, (status, _) = await asyncio.gather(server_half_after(run, message, others), refusal(call))
        assert status == QUERIES[kind][1]
        assert [caller for caller, _ in refusals(services, "split-server")] == [HOSTILE]
        await run.federation.configure(run.setups)
        message = await run.federation.open_round(replace(plan, roster=others))
        torch.testing.assert_close(half, await server_half_after(run, message, others), atol=0, rtol=0)


async def test_a_flood_of_streams_is_refused_past_eight_and_the_others_go_on(services):
    async with services.configured() as run, services.channel("client-999", "aggregator") as channel:
        flood = [AggregatorStub(channel).Upload(timeout=60) for _ in range(200)]
        codes = [asyncio.ensure_future(call.code()) for call in flood]
        played, _ = await run.play(1)
        assert len(played.contributors) == 4
        refused = [(await ending).name for ending in islice(asyncio.as_completed(codes), 192)]
        # Past 32 on one connection, gRPC itself turns some away.
        assert {"RESOURCE_EXHAUSTED"} <= set(refused) <= {"RESOURCE_EXHAUSTED", "UNAVAILABLE"}
        counted = refusals(services, "aggregator")
        assert counted == {("client-999", "RESOURCE_EXHAUSTED"): refused.count("RESOURCE_EXHAUSTED")}


async def test_uploads_that_are_endless_packed_or_in_anothers_name_are_refused(services):
    async with services.configured() as run:
        message = await run.federation.open_round(run.schedule.plan(1))
        start, chunk, *_ = update_parts(run, message)
        async with services.channel(HOSTILE, "aggregator") as channel:
            packed = AggregatorStub(channel).FetchHalf(message.id, compression=grpc.Compression.Gzip, timeout=60)
            assert (await refusal(packed))[0] == "UNIMPLEMENTED"
        borrowed = update_parts(run, message, contributors=["client-1"])
        assert "names nobody" in (await refusal(upload(services, HOSTILE, borrowed)))[1]
        assert "must be 5 blocks" in (await refusal(upload(services, HOSTILE, [start, *[chunk] * 500])))[1]
        blocks = [b"x" * len(chunk.chunk.blocks[0])] * 5
        end = UpdatePart.End(chunks=1, sha256=hashlib.sha256(b"".join(blocks)).digest())
        damaged = [start, UpdatePart(chunk=UpdatePart.Chunk(blocks=blocks)), UpdatePart(end=end)]
        assert "a ciphertext has the wrong" in (await refusal(upload(services, "client-1", damaged)))[1]
        await upload(services, "client-2", update_parts(run, message))
        assert await run.federation.seal(message) == ["client-2"]
        assert "sum is closed" in (await refusal(upload(services, "client-3", update_parts(run, message))))[1]


async def test_a_stream_that_falls_silent_is_ended_and_one_that_never_comes_is_not_waited_for(services):
    async with services.configured({"deadline_seconds": 3}) as run, services.channel(HOSTILE, "aggregator") as channel:
        message = await run.federation.open_round(run.schedule.plan(1))
        await (silent := AggregatorStub(channel).Upload(timeout=60)).write(update_parts(run, message)[0])
        assert (await run.federation.train(message, [], lambda: None)).batches == []
        status, details = await refusal(silent)
    assert (status, details.startswith("client-0 did not answer in time")) == ("ABORTED", True)


class Liar(client_pb2_grpc.ClientControlServicer):
    async def Train(self, plan, context):
        for progress in self.story:
            yield progress

    async def Upload(self, round_id, context):
        return Cost(cpu_seconds=float("nan"))


async def test_the_orchestrator_believes_no_impossible_report(services):
    server, address = listen("127.0.0.1:0", services.credentials[HOSTILE], [])
    client_pb2_grpc.add_ClientControlServicer_to_server(liar := Liar(), server)
    await server.start()
    federation, message = (
        Federation("run", Endpoints({HOSTILE: address}, services.endpoints.credentials), 60),
        RoundPlan(steps=2),
    )
    try:
        for losses in ([1], [1, 1, 1], [1, float("nan")], [1, -1], [1e308, 1e308]):
            liar.story = [Progress(fetched_bytes=1), *(Progress(loss=loss) for loss in losses)]
            with pytest.raises(ProtocolError, match=HOSTILE):
                await federation.train(message, [HOSTILE], lambda: None)
        with pytest.raises(ProtocolError, match="impossible time"):
            await federation.upload(message, [HOSTILE])
    finally:
        await federation.aclose()
        await server.stop(None)


PLUGINS = """
import multiprocessing, time
import numpy as np
from splitrange.defences.client import ClientDefence
from splitrange.extraction.emgan import Emgan

class Poisoner(Emgan):
    def activate(self, query, client_half):
        return super().activate(query, client_half) / 0

class Overflow(ClientDefence):
    def on_update(self, update, encoding):
        update += 1
        if multiprocessing.current_process().name.endswith("client-0"):
            encoding.in_steps = lambda update, contributors: np.full(len(update), 2**40 - 2**20)

class Slow(ClientDefence):
    def on_gradients(self, step):
        time.sleep(0.25)
"""


@pytest.fixture
def plugins(tmp_path):
    (file := tmp_path / "hostile.py").write_text(PLUGINS)
    return file


def test_an_attacker_that_is_put_out_has_no_score_and_is_shut_out_after_three_rounds(services, plugins, tmp_path):
    printed = services.run(out := tmp_path / "out", {"attack.name": f"{plugins}:Poisoner", "rounds": 5})
    result = read_result(out)
    assert (result["status"], result["extraction"], result["unaveraged_rounds"]) == ("completed", None, [])
    absence = result["absences"][result["attacker"]]
    assert (absence["rounds"], "activation is not finite" in absence["cause"]) == ([1, 2, 3, 4, 5], True)
    assert (printed.count("has rejoined"), printed.count("is out for good")) == (2, 1)
    assert (result["theft"]["outcome"], "was away in 5 rounds" in printed) == ("inconclusive", True)
    assert "the attacker was put out" in result["theft"]["reason"]
    assert all(sum(it["averaged"] for it in record["clients"].values()) == 3 for record in read_rounds(out))


def test_false_ciphertexts_change_no_model_and_end_the_run_after_three_rounds(services, plugins, tmp_path):
    with pytest.raises(AssertionError, match=r"nothing was averaged for 3 rounds.*failed the checksum"):
        services.run(
            out := tmp_path / "out", {"defence.client": f"{plugins}:Overflow", "mode": "federated", "rounds": 9}
        )
    result = read_result(out)
    assert (result["status"], result["target"], result["unaveraged_rounds"]) == ("failed", None, [1, 2])
    assert [record["target"] for record in read_rounds(out)] == [result["start"]] * 2


def test_a_round_may_outlast_the_deadline_while_its_steps_do_not(services, plugins, tmp_path):
    slow = {"defence.client": f"{plugins}:Slow", "deadline_seconds": 3, "rounds": 1, "train.steps_per_round": 26}
    services.run(out := tmp_path / "out", slow | {"attack.name": "none"})
    assert (read_result(out)["absences"], read_result(out)["setbacks"]) == ({}, [])
