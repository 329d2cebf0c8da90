"""Prometheus and Grafana for a namespace. All of its runs share them."""

from splitrange_orchestrator.deploy import monitoring
from splitrange_orchestrator.deploy.deployment import METRICS_PORT
from splitrange_orchestrator.deploy.files import Document
from splitrange_orchestrator.deploy.manifests import (
    Labels,
    Pod,
    headless_service,
    labels,
    manifest,
    network_policy,
    pods,
    tcp,
)

PROMETHEUS = labels("splitrange-monitoring", component="prometheus")
_GRAFANA = labels("splitrange-monitoring", component="grafana")
_EVERY_PARTY = labels("splitrange")
_PROMETHEUS_NAME, _GRAFANA_NAME, _TARGETS_NAME = "splitrange-prometheus", "splitrange-grafana", "splitrange-metrics"
# The users that the two images are built for.
_PROMETHEUS_USER, _GRAFANA_USER = 65534, 472


def prometheus_objects() -> list[Document]:
    """It finds the parties by DNS, so it needs no role in the cluster."""
    port = monitoring.PROMETHEUS_PORT
    pod = Pod("prometheus", monitoring.PROMETHEUS_IMAGE, _PROMETHEUS_USER, args=monitoring.prometheus_arguments(""))
    pod.mount("data", monitoring.PROMETHEUS_DATA, {"emptyDir": {}}, readOnly=False)
    pod.probe("/-/ready", port)
    lookup = {"names": [_TARGETS_NAME], "type": "A", "port": METRICS_PORT, "refresh_interval": "2s"}
    files = monitoring.prometheus_files({"dns_sd_configs": [lookup]})
    ingress = [{"from": [pods(_GRAFANA)], "ports": tcp(port)}]
    return [
        pod.mount_config(monitoring.PROMETHEUS_CONFIG, _PROMETHEUS_NAME, PROMETHEUS, files),
        *_served(_PROMETHEUS_NAME, PROMETHEUS, pod, port),
        headless_service(_TARGETS_NAME, PROMETHEUS, _EVERY_PARTY, METRICS_PORT),
        network_policy(
            _PROMETHEUS_NAME, PROMETHEUS, ingress, [{"to": [pods(_EVERY_PARTY)], "ports": tcp(METRICS_PORT)}]
        ),
    ]


def grafana_objects() -> list[Document]:
    """No Pod may reach it; `kubectl port-forward` does not pass through network policies."""
    port = monitoring.GRAFANA_PORT
    environment = [{"name": name, "value": value} for name, value in monitoring.GRAFANA_ENVIRONMENT.items()]
    pod = Pod("grafana", monitoring.GRAFANA_IMAGE, _GRAFANA_USER, env=environment)
    pod.mount("data", monitoring.GRAFANA_DATA, {"emptyDir": {}}, readOnly=False)
    pod.probe("/api/health", port)
    egress = [{"to": [pods(PROMETHEUS)], "ports": tcp(monitoring.PROMETHEUS_PORT)}]
    return [
        pod.mount_config(
            monitoring.GRAFANA_CONFIG, _GRAFANA_NAME, _GRAFANA, monitoring.grafana_files(_PROMETHEUS_NAME)
        ),
        *_served(_GRAFANA_NAME, _GRAFANA, pod, port),
        network_policy(_GRAFANA_NAME, _GRAFANA, [], egress),
    ]


def _served(name: str, its_labels: Labels, pod: Pod, port: int) -> list[Document]:
    pod.container["resources"] = {"requests": {"cpu": "100m", "memory": "256Mi"}}
    template = {"metadata": {"labels": its_labels}, "spec": pod.spec}
    return [
        manifest("Deployment", name, its_labels, spec={"selector": {"matchLabels": its_labels}, "template": template}),
        manifest("Service", name, its_labels, spec={"selector": its_labels, "ports": [{"port": port}]}),
    ]
