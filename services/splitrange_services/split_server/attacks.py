"""An honest but curious split server: it keeps the activations of probe rounds, and decodes them."""

from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

import torch

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.compute import Compute
from splitrange.data.dataset import Images
from splitrange.defences.activation import defended_half
from splitrange.defences.client import client_defences
from splitrange.errors import OutOfTurnError
from splitrange.inversion.activation_attack import ActivationAttack, ServerKnowledge
from splitrange.models.halves import State
from splitrange.models.spec import ModelSpec
from splitrange.settings.plugins import build
from splitrange_protos.v1.aggregator_pb2 import InversionPart
from splitrange_protos.v1.split_server_pb2 import DecodingRequest
from splitrange_services.runtime.progress import OnProgress, with_progress
from splitrange_services.setups import ServerAttackSetup
from splitrange_services.transport.tensors import image_specs, receive_tensors, require_end, specs_of
from splitrange_services.worker import Worker


class ActivationInversion:
    def __init__(self, setup: ServerAttackSetup, spec: ModelSpec, compute: Compute, work: Worker) -> None:
        self._setup = setup
        self._spec = spec
        self._compute = compute
        self._work = work
        self._kept: list[State] = []

    def keep(self, query: State) -> None:
        self._kept.append(query)

    async def decode(self, proxy_images: int, rest: AsyncIterator[DecodingRequest]) -> AsyncGenerator[InversionPart]:
        if not (queries := self._kept):
            raise OutOfTurnError("no probe round has left an activation to attack")
        self._kept = []
        defences = client_defences(self._setup.defence, self._spec)
        half = await self._work(defended_half, self._spec, defences, self._compute)
        specs = {**specs_of(half.state_dict(prefix="half.")), **image_specs(self._spec, proxy_images)}
        tensors = await receive_tensors(rest, specs, lambda message: message.chunk)
        await require_end(rest)
        proxy = Images(tensors.pop("pixels").numpy(), tensors.pop("labels").numpy())
        half.load_state_dict({name.removeprefix("half."): it for name, it in tensors.items()})
        knowledge = ServerKnowledge(half, proxy, self._setup.statistics, self._compute)
        return with_progress(self._work, partial(self._attack, queries, knowledge))

    def _attack(self, queries: list[State], knowledge: ServerKnowledge, on_progress: OnProgress) -> State:
        activations, labels = (torch.cat([query[name] for query in queries]) for name in ("activation", "labels"))
        with self._compute.seeded(self._setup.seed):
            options = self._setup.inversion
            attack: ActivationAttack = build(INVERSION_ATTACK, options.attack, options, knowledge, on_progress)
            return attack.decode(activations, labels)._asdict()
