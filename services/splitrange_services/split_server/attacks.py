"""An honest but curious split server: it keeps the activations of probe rounds, and decodes them."""

from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.compute import Compute
from splitrange.data.dataset import Images
from splitrange.defences.activation import defended_half, layers_of
from splitrange.defences.client import client_defences
from splitrange.errors import OutOfTurnError
from splitrange.inversion.activation_attack import ActivationAttack, ServerKnowledge
from splitrange.models.halves import State
from splitrange.models.spec import ModelSpec
from splitrange.settings.plugins import build
from splitrange.settings.schema import InversionSettings
from splitrange_protos.v1.aggregator_pb2 import InversionPart
from splitrange_protos.v1.split_server_pb2 import DecodingRequest
from splitrange_services.runtime.progress import OnProgress, with_progress
from splitrange_services.setups import ServerAttackSetup
from splitrange_services.transport.tensors import image_specs, receive_tensors, require_end, specs_of
from splitrange_services.worker import Worker


class Seen(NamedTuple):
    """A batch. Where it came without `labels`, they are the server's own answers."""

    activations: Tensor
    labels: Tensor


class ActivationInversion:
    def __init__(self, setup: ServerAttackSetup, spec: ModelSpec, compute: Compute, work: Worker) -> None:
        self._setup = setup
        self._spec = spec
        self._compute = compute
        self._work = work
        self._kept: list[list[Seen]] = []

    def keep(self, step: int, batch: Seen) -> None:
        """Each step of a probe is another release of the same images."""
        if not step:
            self._kept.append([])
        self._kept[-1].append(batch)

    async def decode(
        self, request: DecodingRequest, rest: AsyncIterator[DecodingRequest], server: nn.Module | None
    ) -> AsyncGenerator[InversionPart]:
        """`server` is the server half, if the clients sent no labels."""
        if not (kept := self._kept):
            raise OutOfTurnError("no probe round has left an activation to attack")
        self._kept = []
        defences = client_defences(self._setup.defence, self._spec)
        half = await self._work(defended_half, self._spec, defences, self._compute)
        specs = {**specs_of(half.state_dict(prefix="half.")), **image_specs(self._spec, request.proxy_images)}
        tensors = await receive_tensors(rest, specs, lambda message: message.chunk)
        await require_end(rest)
        proxy = Images(tensors.pop("pixels").numpy(), tensors.pop("labels").numpy())
        half.load_state_dict({name.removeprefix("half."): it for name, it in tensors.items()})
        layers_of(half).releases = len(kept[0])
        knowledge = ServerKnowledge(half, proxy, self._setup.statistics, self._compute, server)
        options = self._setup.inversion.shortened() if request.is_short else self._setup.inversion
        return with_progress(self._work, partial(self._attack, kept, options, knowledge))

    def _attack(
        self, kept: list[list[Seen]], options: InversionSettings, knowledge: ServerKnowledge, on_progress: OnProgress
    ) -> State:
        activations, labels = map(torch.cat, zip(*map(_averaged, kept), strict=True))
        with self._compute.seeded(self._setup.seed):
            attack: ActivationAttack = build(INVERSION_ATTACK, options.attack, options, knowledge, on_progress)
            return attack.decode(activations, labels)._asdict() | {"labels": labels}


def _averaged(releases: list[Seen]) -> Seen:
    activations, labels = map(torch.stack, zip(*releases, strict=True))
    return Seen(activations.mean(0), labels.mode(0).values)
