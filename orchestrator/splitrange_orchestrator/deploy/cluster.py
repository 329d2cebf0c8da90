"""What a run and a sweep have in common on Kubernetes: the options, the Pods' volumes and the results."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from splitrange.errors import InputError
from splitrange_orchestrator.deploy.deployment import DATA, PLUGINS, RUNS, USER_ID, Deployment, mismatch
from splitrange_orchestrator.deploy.files import Document, Files, to_yaml
from splitrange_orchestrator.deploy.manifests import Labels, Pod, kustomization, labels, manifest

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DNS_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_QUANTITY = r"[1-9][0-9]*(Mi|Gi|Ti)"


@dataclass(frozen=True)
class ClusterOptions:
    namespace: str | None = None
    memory: str | None = None
    data_claim: str | None = None
    plugins_claim: str | None = None
    results_claim: str | None = None
    results_size: str = "1Gi"
    scraper_namespace: str = "monitoring"
    certificates: bool = True

    def problems(self) -> Iterator[str]:
        for option, value in [("--namespace", self.namespace), ("--scraper-namespace", self.scraper_namespace)]:
            yield from mismatch(option, value, _DNS_LABEL, "a namespace's name: small letters, digits and hyphens")
        for option, value in [("--memory", self.memory), ("--results-size", self.results_size)]:
            yield from mismatch(option, value, _QUANTITY, "a size such as 512Mi or 4Gi")
        for kind, value in [
            ("data", self.data_claim),
            ("plugins", self.plugins_claim),
            ("results", self.results_claim),
        ]:
            yield from mismatch(f"--{kind}-claim", value, _DNS_NAME, "the name of a PersistentVolumeClaim")

    def notes(self, *, is_sweep: bool) -> Iterator[str]:
        """A ReadWriteOnce claim serves one node, and Pods on the others would wait for it for ever."""
        if read := list(filter(None, [self.plugins_claim, self.data_claim if is_sweep else None])):
            yield f"Every Pod mounts {' and '.join(read)}, whose access mode must be ReadOnlyMany or ReadWriteMany."
        if is_sweep and self.results_claim:
            yield f"Every Pod writes to {self.results_claim}, whose access mode must be ReadWriteMany."


class ClusterPart:
    def __init__(self, deployment: Deployment, options: ClusterOptions) -> None:
        self._deployment = deployment
        self._options = options
        self._results_claim = options.results_claim or self._named("results")

    def _named(self, part: str) -> str:
        return f"{self._deployment.name}-{part}"

    def _labels(self, role: str | None = None) -> Labels:
        return labels("splitrange", self._deployment.name, role)

    def _input_path(self, key: str, file: Path) -> PurePosixPath:
        if not self._options.data_claim:
            raise InputError(f"{key} = {file} is a file, which a Pod reads from a volume; add --data-claim")
        return PurePosixPath(file) if file.is_relative_to(DATA) else PurePosixPath(DATA, file.name)

    def _mounted(self, file: Path) -> PurePosixPath:
        if not self._options.plugins_claim:
            raise InputError(f"{file} is a file, which a Pod reads from a volume; add --plugins-claim")
        return PurePosixPath(file) if file.is_relative_to(PLUGINS) else PurePosixPath(PLUGINS, file.name)

    def _new_pod(self, role: str, arguments: list[str], cpu: str, usual_memory: str, gpus: int) -> Pod:
        memory = self._options.memory
        limits: Document = ({"memory": memory} if memory else {}) | ({"nvidia.com/gpu": gpus} if gpus else {})
        resources = {"requests": {"cpu": cpu, "memory": memory or usual_memory}} | (
            {"limits": limits} if limits else {}
        )
        pod = Pod(role, self._deployment.image, USER_ID, args=arguments, resources=resources)
        pod.spec["restartPolicy"] = "Never"
        if self._options.plugins_claim:
            pod.mount_claim("plugins", PLUGINS, self._options.plugins_claim)
            pod.container["env"] = [{"name": "PYTHONPATH", "value": PLUGINS}]
        return pod

    def _results_volume(self, access: str) -> Document:
        """It lacks the run's labels, so that deleting the run by them keeps the results."""
        spec = {"accessModes": [access], "resources": {"requests": {"storage": self._options.results_size}}}
        return manifest("PersistentVolumeClaim", self._results_claim, labels("splitrange-results"), spec=spec)

    def _reader_files(self) -> Files:
        """`kubectl cp` needs a running Pod, and a Job's has ended."""
        pod = Pod("reader", self._deployment.image, USER_ID, command=["sleep", "3600"])
        pod.mount_claim("results", RUNS, self._results_claim)
        spec = pod.spec | {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
        return {
            "reader/kustomization.yaml": kustomization(["pod.yaml"], self._options.namespace),
            "reader/pod.yaml": to_yaml(manifest("Pod", self._named("reader"), labels("splitrange-results"), spec=spec)),
        }
