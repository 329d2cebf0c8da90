"""The trust table, against real services."""

import importlib
import pkgutil
from contextlib import suppress

import grpc
import pytest
import torch
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import splitrange_protos.v1
from live import read_all, refusal
from splitrange.models.halves import meta_halves
from splitrange_services.security.certificates import issue_credentials
from splitrange_services.transport.channels import dial
from splitrange_services.transport.tensors import specs_of

# Written out from the trust table in docs/architecture.md, not derived from the code under test.
ALLOWED = {
    "split-server": {
        "client": {"SplitServer/Exchange"},
        "orchestrator": {
            "Control/Configure",
            "SplitServerControl/OpenRound",
            "SplitServerControl/FollowRound",
            "SplitServerControl/Dismiss",
            "SplitServerReferee/Decode",
            "Referee/FetchModel",
        },
    },
    "aggregator": {
        "client": {"Aggregator/FetchHalf", "Aggregator/FetchMask", "Aggregator/Upload"},
        "orchestrator": {
            "Control/Configure",
            "AggregatorControl/ChoosePairs",
            "AggregatorControl/OpenRound",
            "AggregatorControl/SealRound",
            "AggregatorControl/CloseRound",
            "AggregatorReferee/Invert",
            "AggregatorReferee/FetchFirstAverage",
            "Referee/FetchModel",
        },
    },
    "key-service": {
        "aggregator": {"KeyService/Decrypt"},
        "orchestrator": {"Control/Configure", "KeyServiceControl/OpenRound", "KeyServiceControl/CloseRound"},
    },
    "client-0": {
        "orchestrator": {
            "Control/Configure",
            "ClientControl/Train",
            "ClientControl/Upload",
            "ClientControl/UploadAgain",
            "ClientControl/DropUpdate",
            "ClientControl/Finish",
            "Referee/FetchModel",
            "ClientReferee/FetchPreview",
        },
    },
}
for party, roles in ALLOWED.items():
    roles["orchestrator"] |= {"Lease/Renew", "Lease/Release", "Control/Check"}
    if party != "key-service":
        roles["orchestrator"] |= {"Keeping/FetchState", "Keeping/RestoreState"}
CALLERS = ["orchestrator", "split-server", "aggregator", "key-service", "client-0", "client-1", "stranger"]


def protocol_files():
    names = [module.name for module in pkgutil.iter_modules(splitrange_protos.v1.__path__)]
    return [importlib.import_module(f"splitrange_protos.v1.{name}").DESCRIPTOR for name in names if name[-4:] == "_pb2"]


def every_method():
    services = [service for file in protocol_files() for service in file.services_by_name.values()]
    return {f"{service.name}/{method.name}": method for service in services for method in service.methods}


def test_the_table_covers_every_method_of_the_protocol():
    assert set(every_method()) == {name for roles in ALLOWED.values() for names in roles.values() for name in names}


@pytest.mark.parametrize("callee", ALLOWED)
async def test_every_role_gets_only_what_the_trust_table_allows(services, callee):
    served = set().union(*ALLOWED[callee].values())
    async with services.configured() as run:
        await run.federation.open_round(run.schedule.plan(1))
        for caller in CALLERS:
            allowed = ALLOWED[callee].get(caller.rstrip("-01"), set())
            async with services.channel(caller, callee) as channel:
                for name in every_method():
                    # On the wire every kind of call is a stream, and no bytes are an empty message of any type.
                    call = channel.unary_stream(f"/splitrange.v1.{name}")(b"", timeout=30)
                    with suppress(grpc.aio.AioRpcError):
                        assert await read_all(call) == [b""], "no call that lacks a round may be told anything"
                    code = (await call.code()).name
                    if name in allowed:
                        assert code in ("OK", "FAILED_PRECONDITION", "INVALID_ARGUMENT"), (caller, name)
                    else:
                        assert code == ("PERMISSION_DENIED" if name in served else "UNIMPLEMENTED"), (caller, name)


@pytest.mark.parametrize("callee", ALLOWED)
async def test_health_answers_every_role_and_no_stranger(services, callee):
    for caller in CALLERS:
        async with services.channel(caller, callee) as channel:
            call = HealthStub(channel).Check(HealthCheckRequest(), timeout=30)
            if caller == "stranger":
                assert (await refusal(call))[0] == "PERMISSION_DENIED"
            else:
                assert (await call).status == HealthCheckResponse.SERVING


@pytest.mark.parametrize("callee", ALLOWED)
async def test_nobody_connects_without_this_runs_certificate(services, callee):
    address, ours = services.endpoints.addresses[callee], services.credentials["orchestrator"]
    foreign = issue_credentials(["orchestrator"])["orchestrator"]
    options = [("grpc.ssl_target_name_override", callee), ("grpc.enable_http_proxy", 0)]
    for channel in (
        grpc.aio.insecure_channel(address, options),
        grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(ours.authority), options),
        grpc.aio.secure_channel(
            address, grpc.ssl_channel_credentials(ours.authority, foreign.key, foreign.certificate), options
        ),
    ):
        async with channel:
            assert (await refusal(HealthStub(channel).Check(HealthCheckRequest(), timeout=30)))[0] == "UNAVAILABLE"


async def test_a_client_cannot_pose_as_the_split_server(services):
    async with dial(
        "split-server", services.endpoints.addresses["client-1"], services.credentials["client-0"]
    ) as channel:
        assert (await refusal(HealthStub(channel).Check(HealthCheckRequest(), timeout=30)))[0] == "UNAVAILABLE"


async def test_a_briefing_holds_nothing_that_its_party_must_not_know(services):
    seed = 987_654_321
    everything = {"defence.reply": "loss-dispatch", "defence.client": "outpost", "inversion.attack": "ig"}
    async with services.configured({"seed": seed, "attack.samples": 10} | everything) as run:
        client_half, server_half = (set(half.state_dict()) for half in meta_halves(run.truth.spec))
    for name, (setup, tensors) in run.setups.items():
        text = setup.model_dump_json()
        assert str(seed) not in text
        assert "client-" not in text
        assert ("emgan" in text) == (name == run.schedule.attacker)
        assert ("loss-dispatch" in text) == (name == "split-server")
        assert ('"outpost"' in text) == (name in ("aggregator", *run.schedule.clients))
        expected = {"split-server": server_half, "aggregator": client_half | {"average_image"}, "key-service": set()}
        assert set(tensors) == expected.get(name, {"pixels", "labels"})
    assert len(run.setups[run.schedule.attacker].tensors["labels"]) == 10
    seeds = [party_setup.setup.seed for party_setup in run.setups.values() if hasattr(party_setup.setup, "seed")]
    assert len(set(seeds)) == len(seeds)


def test_a_reply_has_no_room_for_a_loss_or_a_prediction():
    assert [field.name for field in every_method()["SplitServer/Exchange"].output_type.fields] == ["chunk"]


async def test_the_surrogate_does_not_start_from_the_targets_weights(services):
    async with services.configured({"train.lr": 1e-9}) as run:
        assert await run.half(run.schedule.attacker, 1) == {}
        await run.play(1)
        surrogate = await run.half(run.schedule.attacker, 1)
        assert await run.half(run.schedule.honest[0], 1) == {}
    target = run.setups["split-server"].tensors
    assert specs_of(surrogate) == specs_of(target)
    pair = torch.stack([state["layer7.0.weight"].flatten() for state in (surrogate, target)])
    assert torch.corrcoef(pair)[0, 1].abs() < 0.05
