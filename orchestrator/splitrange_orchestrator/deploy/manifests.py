"""The Kubernetes objects that a run and its monitoring are both made of."""

from collections.abc import Sequence

from splitrange_orchestrator.deploy.deployment import RESTARTS
from splitrange_orchestrator.deploy.files import Document, Files, to_yaml

_API_VERSIONS = {"Job": "batch/v1", "Deployment": "apps/v1", "NetworkPolicy": "networking.k8s.io/v1"}

Labels = dict[str, str]

# A Pod's place in an Indexed Job, as a variable.
INDEX = {
    "name": "INDEX",
    "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}},
}
# It stays while a Job's Pods are replaced, and is new each time that the Job is made.
JOB_ID = {
    "name": "JOB_ID",
    "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['batch.kubernetes.io/controller-uid']"}},
}


def replacements(*, is_indexed: bool) -> Document:
    """For a Job: a Pod that is evicted or killed is replaced. One that gives up by itself would only do so again."""
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailIndex" if is_indexed else "FailJob", "onExitCodes": {"operator": "In", "values": [1, 2]}},
    ]
    return {"backoffLimitPerIndex" if is_indexed else "backoffLimit": RESTARTS, "podFailurePolicy": {"rules": rules}}


def labels(name: str, instance: str | None = None, component: str | None = None) -> Labels:
    values = {"name": name, "instance": instance, "component": component}
    return {f"app.kubernetes.io/{key}": value for key, value in values.items() if value}


def manifest(kind: str, name: str, its_labels: Labels, **body: object) -> Document:
    metadata = {"name": name, "labels": its_labels}
    return {"apiVersion": _API_VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **body}


def kustomization(resources: Sequence[str], namespace: str | None) -> str:
    head = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
    return to_yaml({**head, **({"namespace": namespace} if namespace else {}), "resources": list(resources)})


def headless_service(name: str, its_labels: Labels, selector: Labels, port: int) -> Document:
    """Names resolve before a Pod is ready, so the parties can start in any order."""
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector, "ports": [{"port": port}]}
    return manifest("Service", name, its_labels, spec=spec)


class Pod:
    """One container under the restricted Pod Security level, with no access to the cluster's API."""

    def __init__(self, name: str, image: str, user: int, **container: object) -> None:
        confined = {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        self.container: Document = {"name": name, "image": image, **container, "securityContext": confined}
        self.spec: Document = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), user),
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [self.container],
        }
        self.mount("tmp", "/tmp", {"emptyDir": {}}, readOnly=False)

    def mount(self, name: str, path: str, source: Document, **options: object) -> None:
        self.spec.setdefault("volumes", []).append({"name": name, **source})
        mount = {"name": name, "mountPath": path, "readOnly": True, **options}
        self.container.setdefault("volumeMounts", []).append(mount)

    def mount_claim(self, name: str, path: str, claim: str, *, is_writable: bool = False) -> None:
        source = {"persistentVolumeClaim": {"claimName": claim, "readOnly": not is_writable}}
        self.mount(name, path, source, readOnly=not is_writable)

    def mount_config(self, path: str, name: str, its_labels: Labels, files: Files) -> Document:
        """Returns the ConfigMap that holds the files."""
        keys = {file: file.replace("/", ".") for file in files}
        items = [{"key": key, "path": file} for file, key in keys.items()]
        self.mount("config", path, {"configMap": {"name": name, "items": items}})
        return manifest("ConfigMap", name, its_labels, data={keys[file]: text for file, text in files.items()})

    def probe(self, path: str, port: int) -> None:
        check = {"httpGet": {"path": path, "port": port}, "timeoutSeconds": 10}
        self.container |= {
            "startupProbe": check | {"periodSeconds": 2, "failureThreshold": 150},
            "readinessProbe": check | {"periodSeconds": 10},
            "livenessProbe": check | {"periodSeconds": 30, "failureThreshold": 10},
        }


def pods(selector: Labels) -> Document:
    return {"podSelector": {"matchLabels": selector}}


def tcp(*ports: int) -> list[Document]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def download_rule() -> Document:
    """torchvision fetches SVHN and Fashion-MNIST over plain HTTP, and checks their digests."""
    return {"ports": tcp(80, 443)}


def keep_to_cores(pod: Pod, cores: int) -> None:
    """A Pod without a limit on its CPU would otherwise take the node's cores for its own."""
    variables = [{"name": name, "value": str(cores)} for name in ("LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS")]
    pod.container.setdefault("env", []).extend(variables)


def network_policy(name: str, selector: Labels, ingress: list[Document], egress: list[Document]) -> Document:
    """The selected Pods may also ask for names, and may do nothing else."""
    names = {"ports": [{"protocol": "UDP", "port": 53}, *tcp(53)]}
    rules = {"policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": [*egress, names]}
    return manifest("NetworkPolicy", name, selector, spec=pods(selector) | rules)
