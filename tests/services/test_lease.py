import asyncio
import json
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from command import splitrange, started
from splitrange_orchestrator.results.folder import new_run_id
from splitrange_protos.v1.control_pb2 import Renewal
from splitrange_protos.v1.control_pb2_grpc import LeaseStub
from splitrange_protos.v1.round_pb2 import Done
from splitrange_services.parties import Role
from splitrange_services.runtime.metrics import Metrics
from splitrange_services.security.certificates import Credentials
from splitrange_services.transport.channels import dial

AS_PROMETHEUS = {"X-Prometheus-Scrape-Timeout-Seconds": "2"}


@pytest.fixture
async def leased(tmp_path):
    splitrange("certificates", "--out", tmp_path)
    with started("serve", "key-service", "--credentials", tmp_path / "key-service", "--lease=5") as service:
        where = json.loads(service.process.stderr.readline())

        def scrape(headers):
            request = urllib.request.Request(f"http://{where['metrics']}/metrics", headers=headers)
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).read()

        credentials = Credentials.load(tmp_path / "orchestrator", Role.ORCHESTRATOR)
        async with dial("key-service", where["address"], credentials) as channel:
            yield service, LeaseStub(channel), scrape


async def test_a_service_exits_when_the_renewals_stop(leased):
    service, lease, scrape = leased
    scrape({})  # a probe, which is not waited for
    await lease.Renew(Renewal(), timeout=60)
    assert service.finish().status == 1
    assert "the lease lapsed" in service.err


async def test_a_released_service_waits_for_prometheus_and_then_exits(leased):
    service, lease, scrape = leased
    scrape(AS_PROMETHEUS)
    release = lease.Release(Done(), timeout=60)
    await asyncio.sleep(2)
    assert not release.done()
    scrape(AS_PROMETHEUS)
    await release
    assert service.finish().status == 0


def test_a_relayed_client_cannot_speak_for_another_party_or_run():
    metrics = Metrics("orchestrator")
    metrics.begin_run("ours")
    forged = 'splitrange_attack_accuracy{party="orchestrator", run="theirs"} 0.01\n'
    metrics.relayed["client-1"] = list(text_string_to_metric_families(forged))
    (sample,) = (it for family in metrics.collect() for it in family.samples if "accuracy" in it.name)
    assert sample.labels == {"run": "ours", "party": "client-1"}


@pytest.mark.parametrize(("name", "start"), [('a "b" $c', "a-b-c-2"), ("猫", "run-2"), ("../x", "x-2")])
def test_a_runs_id_needs_no_escaping(name, start):
    assert new_run_id(name).startswith(start)
