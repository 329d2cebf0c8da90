"""An experiment as Kubernetes Jobs, for kustomize."""

import base64
from collections.abc import Iterator

from splitrange_orchestrator.deploy.cluster import ClusterOptions, ClusterPart
from splitrange_orchestrator.deploy.cluster_monitoring import PROMETHEUS, grafana_objects, prometheus_objects
from splitrange_orchestrator.deploy.deployment import (
    CONFIG,
    CREDENTIALS,
    DATA,
    GRPC_PORT,
    METRICS_PORT,
    RUNS,
    Deployment,
)
from splitrange_orchestrator.deploy.files import SECRETS, Document, Files, to_yaml
from splitrange_orchestrator.deploy.manifests import (
    INDEX,
    JOB_ID,
    Pod,
    download_rule,
    headless_service,
    keep_to_cores,
    kustomization,
    manifest,
    network_policy,
    pods,
    replacements,
    tcp,
)
from splitrange_orchestrator.launch.endpoints import EndpointOptions
from splitrange_services.parties import CALLERS, Role, role_of
from splitrange_services.security.certificates import FILES, issue_credentials

# Long enough to schedule a Pod and pull the image, and shorter than the services wait for the orchestrator.
_START_SECONDS = 1200


class ClusterRun(ClusterPart):
    def __init__(self, deployment: Deployment, options: ClusterOptions) -> None:
        super().__init__(deployment, options)
        self._roles = [*deployment.servers, "client", "orchestrator"]

    def files(self) -> Files:
        namespace = self._options.namespace
        run = {"jobs.yaml": list(self._jobs()), "network.yaml": list(self._network())}
        if not self._options.results_claim:
            run["results.yaml"] = [self._results_volume("ReadWriteOnce")]
        if self._options.certificates:
            run[SECRETS] = list(self._secrets())
        # kustomize refuses an overlay that lies inside its base, so the base has a folder of its own.
        return {
            "kustomization.yaml": kustomization(["run"], namespace),
            "run/kustomization.yaml": kustomization(list(run), namespace),
            **{f"run/{name}": to_yaml(*objects) for name, objects in run.items()},
            "monitoring/kustomization.yaml": kustomization(["../run", "prometheus.yaml", "grafana.yaml"], namespace),
            "monitoring/prometheus.yaml": to_yaml(*prometheus_objects()),
            "monitoring/grafana.yaml": to_yaml(*grafana_objects()),
            **self._reader_files(),
            ".gitignore": f"{SECRETS}\n",
        }

    def _host_of(self, party: str) -> str:
        """An Indexed Job names its Pods JOB-INDEX, within the headless Service."""
        return self._named(party) + (f".{self._named('client')}" if role_of(party) is Role.CLIENT else "")

    def _jobs(self) -> Iterator[Document]:
        for role in self._deployment.servers:
            yield self._job(role, self._service_pod(role, {"secret": {"secretName": self._named(role)}}))
        yield self._clients()
        pod = self._pod("orchestrator", self._deployment.run_arguments("0.0.0.0", "$(JOB_ID)"))
        pod.container.setdefault("env", []).append(JOB_ID)
        keep_to_cores(pod, self._deployment.cores)
        pod.mount("credentials", CREDENTIALS, {"secret": {"secretName": self._named("orchestrator")}})
        pod.mount_claim("results", RUNS, self._results_claim, is_writable=True)
        if self._options.data_claim:
            pod.mount_claim("data", DATA, self._options.data_claim)
        options = EndpointOptions(start_seconds=_START_SECONDS)
        inputs = {key: self._input_path(key, file) for key, file in self._deployment.inputs.items()}
        files = self._deployment.config_files(self._host_of, options, inputs, self._mounted)
        yield pod.mount_config(CONFIG, self._named("settings"), self._labels("orchestrator"), files)
        yield self._job("orchestrator", pod)

    def _clients(self) -> Document:
        """One template serves every client, so each mounts only the folder of its own index."""
        names = self._deployment.clients
        sources = [
            {"secret": {"name": self._named(name), "items": [{"key": it, "path": f"{name}/{it}"} for it in FILES]}}
            for name in names
        ]
        pod = self._service_pod(names[0], {"projected": {"sources": sources}}, subPathExpr="client-$(INDEX)")
        pod.container.setdefault("env", []).append(INDEX)
        pod.spec["subdomain"] = self._named("client")
        return self._job("client", pod, completionMode="Indexed", completions=len(names), parallelism=len(names))

    def _service_pod(self, party: str, credentials: Document, **mount_options: str) -> Pod:
        pod = self._pod(str(role_of(party)), self._deployment.serve_arguments(party, "0.0.0.0"))
        pod.mount("credentials", CREDENTIALS, credentials, **mount_options)
        pod.container["ports"].append({"name": "grpc", "containerPort": GRPC_PORT})
        # The kubelet's gRPC probe cannot show a certificate.
        pod.probe("/metrics", METRICS_PORT)
        return pod

    def _pod(self, role: str, arguments: list[str]) -> Pod:
        # Half of its threads: the parties take turns, so no one of them is busy all of the time.
        cpu = f"{500 * self._deployment.cores}m"
        pod = self._new_pod(role, arguments, cpu, "768Mi", self._deployment.gpus_of(role))
        pod.container["ports"] = [{"name": "metrics", "containerPort": METRICS_PORT}]
        return pod

    def _job(self, role: str, pod: Pod, **spec: object) -> Document:
        scraping = {"prometheus.io/scrape": "true", "prometheus.io/port": str(METRICS_PORT)}
        template = {"metadata": {"labels": self._labels(role), "annotations": scraping}, "spec": pod.spec}
        spec |= {**replacements(is_indexed=role == "client"), "template": template}
        return manifest("Job", self._named(role), self._labels(role), spec=spec)

    def _network(self) -> Iterator[Document]:
        scraper = {"matchLabels": {"kubernetes.io/metadata.name": self._options.scraper_namespace}}
        # A run in the scraper's own namespace must not let its clients in as scrapers.
        not_a_party = {"key": "app.kubernetes.io/name", "operator": "NotIn", "values": ["splitrange"]}
        scrapers = [
            pods(PROMETHEUS),
            {"namespaceSelector": scraper, "podSelector": {"matchExpressions": [not_a_party]}},
        ]
        for role in self._roles:
            callers = [pods(self._labels(it)) for it in self._roles if it in CALLERS[Role(role)]]
            callees = [pods(self._labels(it)) for it in self._roles if role in CALLERS[Role(it)]]
            # A rule with no peers would admit everyone.
            ingress = [{"from": callers, "ports": tcp(GRPC_PORT)}] if callers else []
            egress = [{"to": callees, "ports": tcp(GRPC_PORT)}] if callees else []
            if role == "orchestrator" and self._deployment.downloads_data:
                egress.append(download_rule())
            ingress.append({"from": scrapers, "ports": tcp(METRICS_PORT)})
            yield network_policy(self._named(role), self._labels(role), ingress, egress)
            if callers:
                yield headless_service(self._named(role), self._labels(role), self._labels(role), GRPC_PORT)

    def _secrets(self) -> Iterator[Document]:
        parties = [*self._deployment.servers, *self._deployment.clients, "orchestrator"]
        for party, credentials in issue_credentials(parties).items():
            data = {name: base64.b64encode(content).decode() for name, content in credentials.files().items()}
            yield manifest("Secret", self._named(party), self._labels(), data=data)
