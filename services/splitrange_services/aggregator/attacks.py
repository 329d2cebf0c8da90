"""An honest but curious aggregator: it keeps the updates and averages of probe rounds, and attacks them."""

import time
from collections.abc import AsyncGenerator, Callable
from functools import partial

import structlog
import torch
from torch import Tensor

from splitrange.catalogue import INVERSION_ATTACKS
from splitrange.compute import Compute
from splitrange.data.batches import Standardiser
from splitrange.defences.client import client_defences
from splitrange.encryption.encoding import Mask, Update
from splitrange.errors import OutOfTurnError, ProtocolError
from splitrange.inversion.attack import AggregatorKnowledge
from splitrange.inversion.observation import Observation
from splitrange.inversion.run import run_inversion
from splitrange.models.halves import State, build_halves
from splitrange.models.spec import ModelSpec
from splitrange.seeds import derive_seed
from splitrange.settings.schema import EncryptionSettings, InversionSettings
from splitrange_protos.v1.aggregator_pb2 import InversionPart, InversionRequest
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_services.runtime.progress import with_progress
from splitrange_services.setups import ServerAttackSetup
from splitrange_services.worker import Worker

_log = structlog.get_logger()

# On less than this, waking a second thread for each small operation costs more than it saves.
_VALUES_A_THREAD = 2**21


class UpdateInversion:
    def __init__(self, setup: ServerAttackSetup, spec: ModelSpec, average_image: Tensor, work: Worker) -> None:
        self._setup = setup
        self._spec = spec
        self._average_image = average_image
        self._work = work
        self._kept: list[Observation] = []

    def keep(self, plan: RoundPlan, encryption: EncryptionSettings, update: Update, hidden: Mask) -> None:
        defences = client_defences(self._setup.defence, self._spec) if plan.probe.defended else []
        averaged = plan.contributors if plan.probe.averaged else None
        self._kept.append(Observation(update, hidden, plan.lr, encryption, defences, averaged))

    def invert(self, request: InversionRequest, half: State) -> AsyncGenerator[InversionPart]:
        if not (observations := self._kept):
            raise OutOfTurnError("no probe round has left an update to attack")
        options = self._options(request.attack)
        self._kept = [] if request.is_last else observations
        return with_progress(self._work, partial(self._attack, request, options, observations, half))

    def _options(self, attack: str) -> InversionSettings:
        options = self._setup.inversion
        if options.attack != "auto":
            return options
        if attack not in INVERSION_ATTACKS or INVERSION_ATTACKS[attack].needs.activations:
            raise ProtocolError("the request names no built-in attack on updates")
        return options.running(attack)

    def _attack(
        self,
        request: InversionRequest,
        options: InversionSettings,
        observations: list[Observation],
        state: State,
        on_progress: Callable[[float], None],
    ) -> State:
        setup, compute = self._setup, Compute.choose(self._setup.device, "float32")
        half = build_halves(self._spec).client.to(compute.device)
        # Without the layers of any defence, whose effect on the gradient the adaptive attacker searches for.
        half.load_state_dict({name: state[name] for name in half.state_dict()})
        standardiser = Standardiser(setup.statistics, compute.device)
        average_image = standardiser.to_inputs(self._average_image.to(compute.device))
        knowledge = AggregatorKnowledge(self._spec, half, standardiser, average_image, compute)
        seed = derive_seed(setup.seed, request.id.attempt)
        threads, values = torch.get_num_threads(), sum(len(it.update) for it in observations)
        torch.set_num_threads(min(threads, 1 + values // _VALUES_A_THREAD))
        began = time.process_time()
        try:
            images, labels, declined = run_inversion(
                observations, options, knowledge, request.adaptive, seed, on_progress
            )
        finally:
            torch.set_num_threads(threads)
        seconds = round(time.process_time() - began, 1)
        _log.info("attacked", attack=options.attack, adaptive=request.adaptive, updates=len(images), seconds=seconds)
        return {
            "images": standardiser.to_pixels(images).cpu(),
            "labels": labels.cpu(),
            "declined": declined.to(torch.uint8),
        }
