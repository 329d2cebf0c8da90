"""The rendered files, before the real programs that read them."""

import base64
import json
import shutil
import socket
import subprocess
import tomllib
from contextlib import ExitStack

import numpy as np
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from PIL import Image
from safetensors.torch import save_file
from torchvision import datasets

import own_models
from command import splitrange, wait_until
from deployments import deploy
from splitrange_services.security.certificates import Credentials
from stand_ins import pods_of, read_compose, read_kustomization
from tools import ROOT, output_of, program


def files_in(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_committed_files_are_what_the_command_writes(tmp_path):
    assert files_in(deploy("k8s", tmp_path / "k8s", "--no-certificates")) == files_in(ROOT / "k8s")
    out = deploy("compose", tmp_path / "compose")
    assert files_in(out / "compose") == files_in(ROOT / "compose")
    written, committed = (yaml.safe_load((folder / "compose.yaml").read_text()) for folder in (out, ROOT))
    contexts = [project["services"]["certificates"]["build"].pop("context") for project in (written, committed)]
    assert ((out / contexts[0]).resolve(), contexts[1]) == (ROOT.resolve(), ".")
    assert written == committed


@pytest.mark.parametrize("text", ["a b", 'a"b', "a'b", "a$b", "$(id)", "a\nb: c", "a\n", ""])
def test_odd_names_are_refused_before_anything_is_written(tmp_path, text):
    options = ["--name", "--namespace", "--image", "--memory", "--data-claim", "--plugins-claim", "--results-claim"]
    command = splitrange("deploy", "k8s", "--out", tmp_path, *(f"{option}={text}" for option in options))
    assert command.status == 2
    assert sorted(line.split()[1] for line in command.err.splitlines()[1:]) == sorted(options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compose", "--set=model.cut=14"], "choose 1 to 10"),
        (["compose", "--set=clients.samples=9999"], "there are 6000"),
        (["compose", "--set=data.source=absent.npz"], "no such file"),
        (["k8s", "--set=data.source=/data/scans.npz"], "add --data-claim"),
    ],
)
def test_a_deployment_that_could_not_run_is_refused(tmp_path, arguments, cause):
    command = splitrange("deploy", *arguments, "--out", tmp_path)
    assert (command.status, cause in command.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.tools
def test_compose_publishes_only_the_two_pages_and_only_on_loopback():
    project = read_compose(ROOT / "compose.yaml")
    services = project["services"]
    published = {
        name: [(it["host_ip"], it["published"]) for it in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {"grafana": [("127.0.0.1", "3000")], "prometheus": [("127.0.0.1", "9090")]}
    assert [name for name, network in project["networks"].items() if not network.get("internal")] == ["dashboard"]
    assert all(service["image"].partition(":")[2].strip("v").count(".") == 2 for service in services.values())
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    clients = [json.dumps(services[f"client-{it}"]).replace(f"client-{it}", "client") for it in range(5)]
    assert len(set(clients)) == 1


@pytest.mark.tools
def test_compose_accepts_every_option_and_keeps_a_path_as_it_is(tmp_path, stripes):
    (plugins := tmp_path / "my ${plugins}").mkdir()
    np.savez(data := plugins / "$HOME: 'a' #b.npz", **stripes)
    options = ["--gpus=1", f"--plugins={plugins}", f"--set=data.source={data}", "--set=encryption.fraction=0"]
    services = read_compose(deploy("compose", tmp_path / "out", *options) / "compose.yaml")["services"]
    mounted = {it["target"]: it["source"].replace("$$", "$") for it in services["orchestrator"]["volumes"]}
    assert (mounted["/data/images.npz"], mounted["/plugins"]) == (str(data), str(plugins))
    assert services["certificates"]["build"]["args"] == {"TORCH": "cuda"}
    assert "key-service" not in services
    with_gpus = {name for name, service in services.items() if "deploy" in service}
    assert with_gpus == {"split-server", *(f"client-{it}" for it in range(5))}


def test_data_and_weights_reach_the_orchestrator_alone_and_sites_become_clients(tmp_path):
    (data := tmp_path / "data").mkdir()
    for number in range(30):
        Image.new("L", (8, 8), number).save(data / f"{number}.png")
    (data / "list.csv").write_text("path,label,client\n" + "".join(f"{n}.png,{n % 2},{n % 3}\n" for n in range(30)))
    save_file(own_models.plain(2).state_dict(), weights := tmp_path / "tuned.safetensors")
    keys = [f"data.source={data / 'list.csv'}", f"model.weights={weights}", f"model.name={own_models.__file__}:plain"]
    out = deploy("compose", tmp_path / "out", *(f"--set={key}" for key in keys), f"--plugins={ROOT}")
    settings = tomllib.loads((out / "compose/orchestrator/demo.toml").read_text("utf-8"))
    services = yaml.safe_load((out / "compose.yaml").read_text("utf-8"))["services"]
    mounted = {it["target"]: it["source"] for it in services.pop("orchestrator")["volumes"] if isinstance(it, dict)}
    assert (mounted[settings["model"]["weights"]], mounted["/data/images"]) == (str(weights), str(data))
    assert settings["data"]["source"] == "/data/images/list.csv"
    assert settings["model"]["name"] == "/plugins/tests/support/own_models.py:plain"
    assert str(tmp_path) not in json.dumps(services)
    assert sum(name.startswith("client-") for name in services) == 4


def test_a_plug_ins_file_is_named_where_it_is_mounted_or_refused(tmp_path):
    options = [f"--set=defence.reply={ROOT}/examples/noisy_replies.py:NoisyReplies", "--set=defence.reply_noise=3"]
    out = deploy("compose", tmp_path / "out", *options, f"--plugins={ROOT}")
    defence = tomllib.loads((out / "compose/orchestrator/demo.toml").read_text("utf-8"))["defence"]
    assert (defence["reply"], defence["reply_noise"]) == ("/plugins/examples/noisy_replies.py:NoisyReplies", 3)
    assert "--plugins" in splitrange("deploy", "compose", "--out", tmp_path / "other", *options).err
    elsewhere = ["--set=attack.name=/plugins/mine.py:Mine", "--set=attack.boldness=3"]
    jobs = (deploy("k8s", tmp_path / "k8s", *elsewhere, "--plugins-claim=code") / "run/jobs.yaml").read_text("utf-8")
    assert "/plugins/mine.py:Mine" in jobs
    assert "boldness = 3" in jobs


@pytest.mark.tools
def test_promtool_accepts_both_configurations_and_the_alerts_fire_when_they_should(tmp_path):
    assert "SUCCESS: 4 rules" in output_of("promtool", "check", "config", ROOT / "compose/prometheus/prometheus.yml")
    for name, text in read_kustomization(ROOT / "k8s/monitoring")["ConfigMap"]["splitrange-prometheus"]["data"].items():
        (tmp_path / name).write_text(text)
    assert "SUCCESS: 4 rules" in output_of("promtool", "check", "config", tmp_path / "prometheus.yml")
    assert "SUCCESS" in output_of(
        "promtool", "test", "rules", shutil.copy(ROOT / "tests/deploy/alert_cases.yml", tmp_path)
    )


@pytest.mark.tools
def test_the_dashboard_has_one_score_after_the_orchestrators_pod_is_replaced(tmp_path):
    panels = json.loads((ROOT / "compose/grafana/dashboards/splitrange.json").read_text())["panels"]
    (query,) = (it["targets"][0]["expr"].replace("$run", "a") for it in panels if it["title"] == "Target accuracy")
    labels = {name: f'{{run="a", party="orchestrator", instance="{name}"}}' for name in ("old", "new")}
    given = {
        "target_accuracy": ("0.3 0.9 stale", "_x3 0.5 0.8 stale"),
        "run_start_seconds": ("1 1 stale", "_x3 4 4 stale"),
    }
    series = [
        {"series": f"splitrange_{name}{its_labels}", "values": values}
        for name, both in given.items()
        for its_labels, values in zip(labels.values(), both, strict=True)
    ]
    expected = [{"labels": f"splitrange_target_accuracy{labels['new']}", "value": 0.8}]
    case = {"input_series": series, "promql_expr_test": [{"expr": query, "eval_time": "1h", "exp_samples": expected}]}
    (tmp_path / "case.yml").write_text(yaml.safe_dump({"tests": [case | {"interval": "1m"}]}))
    assert "SUCCESS" in output_of("promtool", "test", "rules", tmp_path / "case.yml")


@pytest.mark.tools
@pytest.mark.parametrize(("more", "policy"), [([], "demo-orchestrator"), (["--seeds=2"], "demo-sweep")])
def test_a_pod_may_reach_the_ports_that_torchvision_downloads_from_and_keeps_to_its_cores(tmp_path, more, policy):
    command = splitrange("deploy", "k8s", "--out", tmp_path, "--set=data.source=svhn", "--plugins-claim=code", *more)
    assert "Every Pod mounts code, whose access mode must be ReadOnlyMany or ReadWriteMany" in command.out
    objects = read_kustomization(tmp_path)
    egress = objects["NetworkPolicy"][policy]["spec"]["egress"]
    addresses = [datasets.SVHN.split_list["train"][0], *datasets.FashionMNIST.mirrors, datasets.CIFAR10.url]
    needed = {socket.getservbyname(it.partition(":")[0]) for it in addresses}
    assert needed <= {port["port"] for rule in egress if "to" not in rule for port in rule["ports"]}
    (container,) = objects["Job"][policy]["spec"]["template"]["spec"]["containers"]
    assert {"name": "LOKY_MAX_CPU_COUNT", "value": "1"} in container["env"]


@pytest.mark.tools
def test_every_party_has_a_secret_of_its_own_and_only_the_orchestrator_has_the_settings(tmp_path):
    objects = read_kustomization(deploy("k8s", tmp_path))
    assert (tmp_path / "run/secrets.yaml").stat().st_mode & 0o077 == 0
    assert len({secret["data"]["key.pem"] for secret in objects["Secret"].values()}) == 9
    for name, secret in objects["Secret"].items():
        files = [base64.b64decode(secret["data"][file]) for file in ("ca.pem", "cert.pem", "key.pem")]
        assert f"demo-{Credentials(*files).name}" == name
    site = tomllib.loads(objects["ConfigMap"]["demo-settings"]["data"]["_services.toml"])
    assert site["client-4"] == "demo-client-4.demo-client:7000"
    assert [pod.name for pod in pods_of(objects) if "demo-settings" in json.dumps(pod.spec)] == ["demo-orchestrator"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def kubectl(tmp_path):
    """A real API server, etcd and controllers on loopback. There is no node, so Pods are admitted and never run."""
    pem = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (key := tmp_path / "accounts.pem").write_bytes(pem)
    (tmp_path / "tokens.csv").write_text("test,test,test,system:masters\n")
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "test", "user": {"token": "test"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    access = ["--kubeconfig", tmp_path / "kubeconfig", "--cache-dir", tmp_path / "cache"]
    with ExitStack() as stack:

        def start(name, options):
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = subprocess.Popen([program(name), *options.split()], cwd=tmp_path, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)

        start("etcd", f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}")
        start(
            "kube-apiserver",
            f"--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} "
            "--endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv --service-account-issuer=test "
            f"--service-account-key-file={key.name} --service-account-signing-key-file={key.name} "
            "--service-cluster-ip-range=10.99.0.0/24",
        )
        ready = [program("kubectl"), *access, "get", "--raw=/readyz"]
        wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
        start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 "
            "--controllers=job,deployment,replicaset,serviceaccount,garbagecollector",
        )
        yield lambda *arguments: output_of("kubectl", *access, "--warnings-as-errors", *arguments)


@pytest.mark.tools
def test_a_real_api_server_admits_two_runs_and_their_pods_under_the_restricted_level(tmp_path, kubectl):
    kubectl("create", "namespace", "1e3")
    kubectl("label", "namespace", "1e3", *(f"pod-security.kubernetes.io/{it}=restricted" for it in ("enforce", "warn")))
    wait_until(lambda: kubectl("-n1e3", "get", "serviceaccounts", "-oname"))
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        kubectl("-n1e3", "run", "unconfined", "--image=splitrange")

    longest = "x" * 40
    options = [
        "--gpus=1",
        "--memory=8Gi",
        "--cores=4",
        "--plugins-claim=code",
        "--results-claim=kept",
        "--data-claim=d",
    ]
    first = deploy("k8s", tmp_path / "first", "--namespace=1e3", "--name=y")
    second = deploy("k8s", tmp_path / "second", "emgan-cifar10", "--namespace=1e3", f"--name={longest}", *options)
    sweep = deploy("k8s", tmp_path / "sweep", "emgan-cuts", "--namespace=1e3", "--parallel=2", *options)
    for folder in (first / "monitoring", first / "reader", second, sweep):
        assert all(line.endswith(" created") for line in kubectl("apply", "-k", folder).splitlines())
    kubectl("-n1e3", "apply", "-k", ROOT / "k8s" / "monitoring", "--dry-run=server")

    def pods(*selector):
        return json.loads(kubectl("-n1e3", "get", "pods", "-ojson", *selector))["items"]

    wait_until(lambda: len(pods()) == 2 * 9 + 3 + 2)
    clients = pods("-lapp.kubernetes.io/instance=y,app.kubernetes.io/component=client")
    names = {(pod["spec"]["hostname"], pod["spec"]["subdomain"]) for pod in clients}
    assert names == {(f"y-client-{index}", "y-client") for index in range(5)}
    for pod in clients:
        index = pod["spec"]["containers"][0]["env"][0]["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
        assert pod["spec"]["hostname"] == f"y-client-{pod['metadata']['annotations'][index]}"

    kubectl("-n1e3", "delete", "jobs,services,networkpolicies,secrets,configmaps", "-lapp.kubernetes.io/instance=y")
    wait_until(lambda: len(pods()) == 9 + 3 + 2)
    assert kubectl("-n1e3", "get", "pvc", "-oname").split() == ["persistentvolumeclaim/y-results"]
