"""The referee: pulls the halves and the surrogate from the services, and scores them against the ground truth."""

import asyncio
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from splitrange.data.batches import Standardiser
from splitrange.extraction.attack import PREVIEW_ROWS
from splitrange.models.halves import State, outline
from splitrange.scoring.examiner import Examiner
from splitrange.scoring.scores import Score, SurrogateScore
from splitrange_orchestrator.briefing import GroundTruth
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.federation import Federation
from splitrange_services.parties import Role
from splitrange_services.transport.tensors import Form, forms_of

_PREVIEW_CLASSES = 10


class Examination(NamedTuple):
    """`models` holds whole models by name: the target and, if there is one, the surrogate."""

    target: Score
    extraction: SurrogateScore | None
    models: dict[str, State]


class Referee:
    def __init__(self, federation: Federation, truth: GroundTruth, attacker: str | None, device: str) -> None:
        self._federation = federation
        self._truth = truth
        self._attacker = attacker
        self._examiner = Examiner(truth.spec, truth.data.test, truth.statistics, device)
        client_half, server_half = (forms_of(half.state_dict()) for half in outline(truth.spec))
        self._holders = {str(Role.AGGREGATOR): client_half}
        if truth.spec.is_split:
            self._holders[Role.SPLIT_SERVER] = server_half
        if attacker:
            self._holders[attacker] = server_half

    async def examine(self, number: int) -> Examination:
        fetches = (self._federation.fetch_model(name, number, forms) for name, forms in self._holders.items())
        held = dict(zip(self._holders, await all_of(fetches), strict=True))
        client_half, server_half = held.pop(Role.AGGREGATOR), held.pop(Role.SPLIT_SERVER, {})
        surrogate = next(filter(None, held.values()), None)
        target, extraction = await asyncio.to_thread(self._examiner.examine, client_half, server_half, surrogate)
        models = {"target": client_half | server_half} | ({"surrogate": client_half | surrogate} if surrogate else {})
        return Examination(target, extraction, models)

    async def generated_images(self, number: int) -> NDArray[np.uint8] | None:
        """What the attacker's generators make, as (rows, classes, size, size, channels)."""
        if not self._attacker:
            return None
        spec = self._truth.spec
        classes = min(spec.classes, _PREVIEW_CLASSES)
        forms = {"images": Form((PREVIEW_ROWS, classes, spec.channels, spec.size, spec.size), (torch.float32,))}
        if not (preview := await self._federation.fetch_preview(self._attacker, number, classes, forms)):
            return None
        pixels = Standardiser(self._truth.statistics, torch.device("cpu")).to_pixels(preview["images"])
        return pixels.movedim(2, -1).numpy()
