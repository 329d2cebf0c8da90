"""When a run takes a checkpoint, and how the services get one back."""

import hashlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from splitrange.errors import InputError, RunError
from splitrange.keeping.describing import UnsavableError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.dropouts import Dropouts
from splitrange_orchestrator.results.checkpoints import Checkpoint, Checkpoints, Manifest
from splitrange_orchestrator.results.folder import durably
from splitrange_orchestrator.results.writer import ResultWriter
from splitrange_orchestrator.units import plain_text
from splitrange_services.transport.tensors import CHUNK_BYTES

# A large state on a slow disk is saved less often, so that saving takes at most this share of the run.
_MOST_SHARE = 0.05


class Checkpointer:
    def __init__(
        self,
        settings: Settings,
        fingerprint: str,
        writer: ResultWriter,
        federation: Federation,
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._writer, self._federation, self._say = settings, writer, federation, say
        self._fingerprint = fingerprint
        self._checkpoints = Checkpoints(writer.folder.path)
        self._due = time.monotonic() + settings.checkpoint.seconds

    async def save_if_due(self, dropouts: Dropouts) -> None:
        """A run goes on without the checkpoint, if it cannot have one."""
        if (began := time.monotonic()) < self._due:
            return
        least = self._settings.checkpoint.seconds
        try:
            await self._save(dropouts)
        except UnsavableError as error:
            why = plain_text(str(error))
            self._say(f"This run takes no checkpoints: {why}. Give that class state_dict and load_state_dict.")
            least = float("inf")
        except OSError as error:
            self._say(f"A checkpoint could not be written ({error.strerror}); the earlier ones are kept.")
        now = time.monotonic()
        self._due = now + (least and max(least, (now - began) / _MOST_SHARE))

    async def restore(self, checkpoint: Checkpoint, dropouts: Dropouts) -> None:
        if checkpoint.manifest.devices != self._devices:
            devices = " and ".join(checkpoint.manifest.devices)
            raise InputError(f"{checkpoint.folder} was made on {devices}; set train.device to that, or delete it")
        dropouts.absent |= checkpoint.manifest.absent
        for party in dropouts.present(self._federation.stateful_parties):
            with checkpoint.file_of(party).open("rb") as file:
                try:
                    await self._federation.restore_state(party, iter(partial(file.read, CHUNK_BYTES), b""))
                except RunError as error:
                    await dropouts.drop_client(party, error)

    async def _save(self, dropouts: Dropouts) -> None:
        manifest = Manifest(fingerprint=self._fingerprint, devices=self._devices, rounds=self._writer.rounds)
        with self._checkpoints.adding(manifest) as checkpoint:
            # One at a time, since each holds a copy of its state meanwhile.
            for party in dropouts.present(self._federation.stateful_parties):
                try:
                    manifest.sha256[party] = await self._fetch(party, checkpoint.file_of(party))
                except RunError as error:
                    checkpoint.file_of(party).unlink()
                    await dropouts.drop_client(party, error)
            manifest.absent = dict(dropouts.absent)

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
