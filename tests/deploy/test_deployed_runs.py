"""Runs started with exactly the commands, environments, users, mounts and networks of the rendered files."""

import json
import os
import re
import time

import numpy as np
import pytest
import yaml

from command import outcome, read_csv, read_result, read_rounds, splitrange, wait_until
from lab import Lab
from live import assignments
from splitrange.data.sources.load import load_source
from splitrange.settings.data_settings import DataSettings
from stand_ins import read_compose, read_kustomization, set_up_cluster, set_up_compose
from tools import program

pytestmark = pytest.mark.tools

SERVERS, CLIENTS = ["split-server", "aggregator", "key-service"], [f"client-{number}" for number in range(4)]
PORTS = (7000, 9100, 9090)
# Who may open a connection to whose gRPC port, from the trust table. Only Prometheus may reach a metrics port.
MAY_CALL = {
    "client-0": {"split-server", "aggregator"},
    "split-server": set(),
    "aggregator": {"key-service"},
    "key-service": set(),
}


@pytest.fixture(scope="module")
def experiment(services, tmp_path_factory):
    """Its settings, and the folder of a local run of them."""
    for name in ("ip", "bwrap", "prometheus", "curl"):
        program(name)
    folder, data = tmp_path_factory.mktemp("local"), load_source(DataSettings(), 0)
    arrays = {"x_train": data.train.pixels, "y_train": data.train.labels}
    np.savez(file := folder / 'it\'s "$HOME": #1.npz', **arrays, classes=[f'"$({it})" x' for it in range(10)])
    changes = {"data.source": file, "rounds": 24, "train.steps_per_round": 12, "attack.start_round": 2}
    changes |= {"defence.reply": "loss-dispatch", "defence.beta": 0.95, "data.test_samples": 500}
    changes |= {
        "encryption.fraction": 0.25,
        "inversion.attack": "ig",
        "inversion.images": 2,
        "inversion.iterations": 20,
    }
    services.run(folder / "out", changes)
    return changes, folder / "out"


def deploy(kind, out, changes, *options):
    command = splitrange("deploy", kind, "--out", out, *(f"--set={it}" for it in assignments(changes)), *options)
    assert command.status == 0, command.err


def check_dashboard(lab, grafana, result, began):
    """Asks Prometheus every query of every panel, from Grafana's place and at the provisioned address."""
    home = lab.containers[grafana].environment["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    dashboard = json.loads(lab.execute(grafana, "cat", home).stdout)
    provisioned = lab.execute(grafana, "cat", "/etc/grafana/provisioning/datasources/prometheus.yml").stdout
    (source,) = yaml.safe_load(provisioned)["datasources"]

    def ask(query, kind="query", **when):
        query = query.replace("$run", result["run"]).replace("$__rate_interval", "8s")
        answer = lab.fetch(grafana, f"{source['url']}/api/v1/{kind}", query=query, **when)
        assert answer["status"] == "success", (query, answer)
        return answer["data"]["result"]

    (selector,) = dashboard["templating"]["list"]
    (offered,) = ask(selector["query"].removeprefix("query_result"), time=time.time() + 86_400)
    assert re.search(selector["regex"].strip("/"), f'{{run="{offered["metric"]["run"]}"}}')[1] == result["run"]
    figures, peaks = {}, {}
    for panel in dashboard["panels"]:
        assert panel["datasource"]["uid"] == source["uid"]
        for target in panel["targets"]:
            if target.get("instant"):  # a day later, as the dashboard outlives the run
                (series,) = ask(target["expr"], time=time.time() + 86_400)
                figures[panel["title"]] = float(series["value"][1])
            else:
                found = ask(target["expr"], "query_range", start=began, end=time.time(), step=1)
                values = [float(value) for series in found for _, value in series["values"] if value != "NaN"]
                assert max(values, default=0) > 0, (panel["title"], target["expr"])
                peaks[panel["title"]] = max(values), {series["metric"].get("operation") for series in found}
    assert figures == {
        "Stolen accuracy": max(it["balanced_accuracy"] for it in result["theft"]["thieves"]),
        "Fidelity": result["extraction"]["fidelity"],
        "Target accuracy": result["target"]["accuracy"],
        "Attacker's replies withheld": result["dispatch"]["attacker_withheld"],
        "Honest replies withheld": result["dispatch"]["honest_withheld"],
        "Run": 1,
        "Leak, strongest attacker": result["inversion"]["psnr"],
        "Leak, naive attacker": result["inversion"]["naive_psnr"],
        "Leak with no defence": result["inversion"]["undefended"]["psnr"],
        "Blind guess": result["inversion"]["floor_psnr"],
        "Encrypted": 0.25,
        "Upload": result["inversion"]["upload_bytes"],
    }
    assert peaks["Services up"][0] == 8
    assert peaks["Encryption time so far, all parties"][1] == {"generate", "encrypt", "add", "decrypt"}


def check_keys(lab, prefix=""):
    for party in [*SERVERS, *CLIENTS, "orchestrator"]:
        listing = lab.execute(prefix + party, "find", "/credentials", "/config", "/data", "-type", "f").stdout.split()
        assert [path for path in listing if path.endswith("key.pem")] == ["/credentials/key.pem"]
        assert len(listing) == 3 or party == "orchestrator"


@pytest.mark.slow
def test_the_compose_project_plays_the_local_run_and_feeds_the_dashboard(tmp_path, experiment):
    changes, local = experiment
    deploy("compose", out := tmp_path / "a $project", changes)
    os.chown(out / "runs", 1234, 4321)
    project, began = read_compose(out / "compose.yaml"), time.time()
    with Lab(tmp_path) as lab:
        set_up_compose(lab, project)
        # A second `up` runs it again on the same volumes, while a service of the first still runs.
        for waiting in ([SERVERS[0]], []):
            lab.start("certificates")
            lab.require_success("certificates")
            for name in waiting:
                lab.start(name)
                check = project["services"][name]["healthcheck"]["test"][1:]
                wait_until(lambda name=name, check=check: lab.execute(name, *check).returncode == 0)
        # Against the order that Compose would keep. The run cannot end while the last client is held back.
        for name in ["orchestrator", "prometheus", *CLIENTS[:-1], *reversed(SERVERS[1:])]:
            lab.start(name)
        wait_until(lambda: list(out.glob("runs/*/prometheus-targets.json")))
        for name in ["prometheus", *SERVERS, *CLIENTS[:-1]]:
            check = project["services"][name]["healthcheck"]["test"][1:]
            wait_until(lambda name=name, check=check: lab.execute(name, *check).returncode == 0)
        for name, callees in MAY_CALL.items():
            reached = lab.reachable_from(name, PORTS)
            assert {port for _, port in reached} == {7000}, name
            assert callees <= {other for other, _ in reached}
            assert name != "client-0" or ("key-service", 7000) not in reached
        lab.start(CLIENTS[-1])
        for name in ["orchestrator", *SERVERS, *CLIENTS]:
            lab.require_success(name)
        (folder,) = (out / "runs").glob("demo-*")
        assert outcome(folder) == outcome(local)
        assert ((folder / "report.html").stat().st_uid, folder.stat().st_gid) == (1234, 4321)
        assert f"Dashboard: http://127.0.0.1:3000/d/splitrange?var-run={folder.name}\n" in lab.log_of("orchestrator")
        check_keys(lab)
        check_dashboard(lab, "grafana", read_result(folder), began)


@pytest.mark.slow
def test_the_kubernetes_jobs_play_the_local_run_and_feed_the_dashboard(tmp_path, experiment):
    changes, local = experiment
    # In the scraper's namespace, where a loose policy would let the clients read the metrics.
    deploy("k8s", tmp_path / "out", changes, "--name=n", "--namespace=monitoring", "--data-claim=scans")
    objects, began = read_kustomization(tmp_path / "out" / "monitoring"), time.time()
    with Lab(tmp_path) as lab:
        pods = set_up_cluster(lab, objects, "monitoring")
        (lab.directory("scans") / changes["data.source"].name).write_bytes(changes["data.source"].read_bytes())
        for name in ["splitrange-prometheus", *(f"n-{party}" for party in [*SERVERS, "orchestrator", *CLIENTS[:-1]])]:
            lab.start(name)
        wait_until(lambda: list(lab.directory("n-results").glob("*/prometheus-targets.json")))
        for pod in pods:
            probe = pod.spec["containers"][0].get("startupProbe", {}).get("httpGet")
            if probe and pod.name in lab.processes:
                check = ["curl", "--fail", f"http://127.0.0.1:{probe['port']}{probe['path']}"]
                wait_until(lambda pod=pod, check=check: lab.execute(pod.name, *check).returncode == 0)
        for name, callees in MAY_CALL.items():
            assert lab.reachable_from(f"n-{name}", PORTS) == {(f"n-{callee}", 7000) for callee in callees}
        lab.start(f"n-{CLIENTS[-1]}")
        for party in ["orchestrator", *SERVERS, *CLIENTS]:
            lab.require_success(f"n-{party}")
        (folder,) = lab.directory("n-results").iterdir()
        assert outcome(folder) == outcome(local)
        check_keys(lab, "n-")
        check_dashboard(lab, "splitrange-grafana", read_result(folder), began)


@pytest.mark.slow
def test_a_federated_project_has_no_split_server_and_plays_the_local_run_through_restarts(services, tmp_path):
    changes = {"mode": "federated", "model.name": "mlp", "encryption.fraction": 0.1, "inversion.attack": "analytic"}
    changes |= {"rounds": 25, "checkpoint.seconds": 0, "model.width": 8}
    services.run(tmp_path / "local", changes)
    deploy("compose", out := tmp_path / "project", changes)
    project, parties = read_compose(out / "compose.yaml"), ["orchestrator", *SERVERS[1:], *CLIENTS[:3]]
    assert set(project["services"]) == {*parties, "certificates", "prometheus", "grafana"}
    with Lab(tmp_path) as lab:
        set_up_compose(lab, project)
        lab.start("certificates")
        lab.require_success("certificates")
        for name in parties:
            lab.start(name)
        assert {project["services"][name]["restart"] for name in parties} == {"on-failure:6"}
        for name, rounds in [("orchestrator", 3), ("aggregator", 10)]:
            wait_until(lambda rounds=rounds: any(len(read_rounds(it)) >= rounds for it in out.glob("runs/demo-*")))
            assert lab.terminate(name) == 143
            lab.start(name)
        for name in parties:
            lab.require_success(name)
        lab.start("orchestrator")
        lab.require_success("orchestrator")
        assert "already complete" in lab.log_of("orchestrator")
    (deployed,), local = map(read_result, (out / "runs").glob("demo-*")), read_result(tmp_path / "local")
    assert (deployed["resumed"], len(deployed["setbacks"]), deployed["absences"]) == (1, 1, {})
    assert (deployed["target"], deployed["inversion"]["attackers"]) == (
        local["target"],
        local["inversion"]["attackers"],
    )


@pytest.mark.slow
def test_the_pods_of_a_sweep_share_out_its_runs_and_write_one_table(tmp_path, stripes):
    np.savez(file := tmp_path / "stripes.npz", **stripes)
    changes = {"data.source": file, "data.train_samples": 60, "data.test_samples": 30, "rounds": 1}
    deploy("k8s", tmp_path / "out", changes, "--name=n", "--data-claim=scans", "--vary=model.cut=2,3")
    with Lab(tmp_path) as lab:
        pods = set_up_cluster(lab, read_kustomization(tmp_path / "out"), "default")
        (lab.directory("scans") / file.name).write_bytes(file.read_bytes())
        for step in (lab.start, lab.require_success):
            for pod in pods:
                step(pod.name)
        assert [lab.log_of(pod.name).count("done in") for pod in pods] == [1, 1]
        rows = read_csv(lab.directory("n-results") / "n" / "sweep.csv")
    assert [(row["model.cut"], row["seeds"]) for row in rows] == [("2", "1"), ("3", "1")]
