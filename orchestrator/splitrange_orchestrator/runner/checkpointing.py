"""When a run takes a checkpoint, and how the services get one back."""

import hashlib
import io
import time
from functools import partial
from pathlib import Path
from typing import BinaryIO

from splitrange.errors import InputError, RunError, UnsavableError
from splitrange.scoring.scores import Score, standard_error
from splitrange_orchestrator.evaluation.referee import Evaluation
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.dropouts import Dropouts
from splitrange_orchestrator.results.checkpoints import STATE_FORMAT, Checkpoint, Checkpoints, Manifest
from splitrange_orchestrator.results.folder import durably
from splitrange_orchestrator.results.migration import migrate
from splitrange_orchestrator.runner.context import Run
from splitrange_orchestrator.units import percent, plain_text
from splitrange_services.transport.statuses import CRASHED, status_of
from splitrange_services.transport.tensors import CHUNK_BYTES

# A large state on a slow disk is saved less often, so that saving takes at most this share of the run.
_MOST_SHARE = 0.05
_LEAST_MARGIN = 0.02


class Checkpointer:
    def __init__(self, run: Run, federation: Federation, dropouts: Dropouts) -> None:
        self._settings, self._writer, self._say = run.settings, run.writer, run.view.show_note
        self._fingerprint, self._federation, self._dropouts = run.fingerprint, federation, dropouts
        self._checkpoints = Checkpoints(run.writer.folder.path)
        self._due = time.monotonic() + run.settings.checkpoint.seconds

    async def save_if_due(self) -> None:
        """A run goes on without the checkpoint, if it cannot have one."""
        if (began := time.monotonic()) < self._due:
            return
        least = self._settings.checkpoint.seconds
        try:
            await self._save()
        except UnsavableError as error:
            self._say(f"This run takes no checkpoints: {plain_text(str(error))}.")
            least = float("inf")
        except OSError as error:
            self._say(f"A checkpoint could not be written ({error.strerror}); the earlier ones are kept.")
        now = time.monotonic()
        self._due = now + (least and max(least, (now - began) / _MOST_SHARE))

    async def restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.manifest.devices != self._devices:
            devices = " and ".join(checkpoint.manifest.devices)
            raise InputError(f"{checkpoint.folder} was made on {devices}; set train.device to that, or delete it")
        self._dropouts.absent |= checkpoint.manifest.absent
        for party in self._dropouts.present(self._federation.stateful_parties):
            with self._open(checkpoint, party) as file:
                try:
                    await self._federation.restore_state(party, iter(partial(file.read, CHUNK_BYTES), b""))
                except RunError as error:
                    if status_of(error) is CRASHED:  # a faulty `load_state_dict`, which would put every client out
                        raise
                    await self._dropouts.drop_client(party, error)

    def _open(self, checkpoint: Checkpoint, party: str) -> BinaryIO:
        if checkpoint.manifest.state_format == STATE_FORMAT:
            return checkpoint.file_of(party).open("rb")
        return io.BytesIO(migrate(checkpoint.file_of(party), self._settings))

    async def _save(self) -> None:
        manifest = Manifest(
            state_format=STATE_FORMAT, fingerprint=self._fingerprint, devices=self._devices, rounds=self._writer.rounds
        )
        with self._checkpoints.adding(manifest) as checkpoint:
            # One at a time, since each holds a copy of its state meanwhile.
            for party in self._dropouts.present(self._federation.stateful_parties):
                try:
                    manifest.sha256[party] = await self._fetch(party, checkpoint.file_of(party))
                except UnsavableError:  # a plug-in's doing, for which no client is put out
                    raise
                except RunError as error:
                    checkpoint.file_of(party).unlink()
                    await self._dropouts.drop_client(party, error)
            manifest.absent = dict(self._dropouts.absent)

    async def _fetch(self, party: str, path: Path) -> str:
        digest = hashlib.sha256()
        with durably(path) as file:
            async for data in self._federation.fetch_state(party):
                file.write(data)
                digest.update(data)
        return digest.hexdigest()

    @property
    def _devices(self) -> list[str]:
        assert self._writer.result.hardware is not None
        return self._writer.result.hardware.devices


def require_same_scores(checkpoint: Checkpoint, restored: Evaluation, counts: list[int], *, has_attacker: bool) -> None:
    """A thief that had silently lost what it learned would make a defence seem to hold."""
    saved = checkpoint.manifest.rounds[-1]
    models: dict[str, tuple[Score, Score]] = {"target": (saved.target, restored.target)}
    if has_attacker and saved.extraction:
        models["surrogate"] = saved.extraction, restored.extraction or Score(0, 0)
    for name, (before, after) in models.items():
        # Another machine rounds differently, which can change a few answers.
        margin = max(_LEAST_MARGIN, standard_error(before.balanced_accuracy, counts))
        if abs(before.balanced_accuracy - after.balanced_accuracy) > margin:
            raise RunError(
                f"the {name} had {percent(before.balanced_accuracy)} when {checkpoint.folder} was saved, and has "
                f"{percent(after.balanced_accuracy)} once restored, so a plug-in or the model keeps state that its "
                f"state_dict leaves out. Mend that, and delete {checkpoint.folder.parent} to start again from round 0"
            )
