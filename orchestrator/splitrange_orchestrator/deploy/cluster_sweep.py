"""A sweep as one Indexed Job. Each Pod takes a shard, and plays its runs on its own loopback."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splitrange.errors import InputError
from splitrange.settings.loading import Values
from splitrange.settings.plugin_keys import with_files_moved
from splitrange_orchestrator.deploy.cluster import ClusterOptions, ClusterPart
from splitrange_orchestrator.deploy.deployment import CONFIG, DATA, RUNS, Deployment, naming_problems, usual_image
from splitrange_orchestrator.deploy.files import Document, Files, to_yaml
from splitrange_orchestrator.deploy.manifests import (
    INDEX,
    download_rule,
    keep_to_cores,
    kustomization,
    manifest,
    network_policy,
    replacements,
)
from splitrange_orchestrator.experiment.request import PATH_KEYS
from splitrange_orchestrator.sweep.grid import Grid
from splitrange_orchestrator.sweep.plan import check_for_elsewhere

_ROLE = "sweep"
_USUAL_MEMORY = "3Gi"


class ClusterSweep(ClusterPart):
    def files(self, grid: Grid, shards: int, parallel: int, *, downloads_data: bool) -> Files:
        namespace, its_labels = self._options.namespace, self._labels(_ROLE)
        policy = network_policy(self._named(_ROLE), its_labels, [], [download_rule()] * downloads_data)
        objects = {"job.yaml": self._job(grid.with_paths(self._in_pod), shards, parallel), "network.yaml": [policy]}
        if not self._options.results_claim:
            objects["results.yaml"] = [self._results_volume("ReadWriteMany" if shards > 1 else "ReadWriteOnce")]
        return {
            "kustomization.yaml": kustomization(list(objects), namespace),
            **{name: to_yaml(*documents) for name, documents in objects.items()},
            **self._reader_files(),
        }

    def _in_pod(self, values: Values) -> Values:
        paths = {
            key: Path(it)
            for key, words in PATH_KEYS.items()
            if isinstance(it := values.get(key), str) and it not in words
        }
        moved = {key: str(self._input_path(key, file)) for key, file in paths.items()}
        return values | with_files_moved(values, self._mounted) | moved

    def _job(self, grid: Grid, shards: int, parallel: int) -> list[Document]:
        name, cores, gpus = self._deployment.name, self._deployment.cores, self._deployment.gpus
        arguments = ["sweep", f"{CONFIG}/{name}.toml", f"--shard=$(INDEX)/{shards}", f"--out={RUNS}/{name}"]
        pod = self._new_pod(_ROLE, [*arguments, f"--jobs={max(1, gpus)}"], f"{cores}", _USUAL_MEMORY, gpus)
        pod.container.setdefault("env", []).append(INDEX)
        keep_to_cores(pod, cores)
        pod.mount_claim("results", RUNS, self._results_claim, is_writable=True)
        if self._options.data_claim:
            pod.mount_claim("data", DATA, self._options.data_claim)
        its_labels = self._labels(_ROLE)
        config = pod.mount_config(CONFIG, self._named("settings"), its_labels, {f"{name}.toml": grid.to_toml()})
        spec = {
            "completionMode": "Indexed",
            "completions": shards,
            "parallelism": parallel,
            **replacements(is_indexed=True),
            "template": {"metadata": {"labels": its_labels}, "spec": pod.spec},
        }
        return [config, manifest("Job", self._named(_ROLE), its_labels, spec=spec)]


def sweep_files(
    grid: Grid,
    options: ClusterOptions,
    more_problems: Sequence[str],
    *,
    name: str | None,
    image: str | None,
    cores: int,
    gpus: int,
    shards: int | None,
    parallel: int,
) -> Files:
    name = grid.name if name is None else name
    if problems := [*naming_problems(name, image), *more_problems]:
        raise InputError(*problems)
    runs = [Deployment(name, it, image or usual_image(gpus), cores, gpus) for it in check_for_elsewhere(grid)]
    if gpus and "train.device" not in grid.vary and grid.values.get("train.device", "auto") == "auto":
        grid = replace(grid, values=grid.values | {"train.device": "cuda"})  # `auto` would fall back on the CPU
    shards = min(shards or grid.runs, grid.runs)
    downloads_data = any(run.downloads_data for run in runs)
    return ClusterSweep(runs[0], options).files(grid, shards, min(parallel, shards), downloads_data=downloads_data)
