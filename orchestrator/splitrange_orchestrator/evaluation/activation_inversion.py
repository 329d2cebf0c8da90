"""The secure cut: victims send activations, the split server decodes them, and the referee compares."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, Indices, Pixels
from splitrange.data.resize import resize
from splitrange.defences.activation import defended_half, draws_noise, layers_of
from splitrange.defences.client import client_defences
from splitrange.inversion.activation_attack import UNLABELLED, ActivationAttack, ServerKnowledge
from splitrange.models.cuts import list_cuts
from splitrange.models.halves import State, build_halves, build_model, cut_in_two
from splitrange.seeds import derive_seed
from splitrange.settings.attack_options import DecoderOptions
from splitrange.settings.plugins import build
from splitrange.settings.schema import InversionSettings
from splitrange_orchestrator.evaluation.activation_scores import ActivationScorer
from splitrange_orchestrator.evaluation.leak_scores import (
    floor_of,
    inversion_result,
)
from splitrange_orchestrator.evaluation.model_thread import in_model_thread
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Round, Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.results.records import InversionResult, Leak
from splitrange_orchestrator.verdicts.leak_outcome import (
    EARLY,
    SERVED,
    LeakLimits,
    has_leaked,
    mostly_works,
    worst_attacker,
)
from splitrange_protos.v1.round_pb2 import Probe
from splitrange_protos.v1.split_server_pb2 import DecodingRequest
from splitrange_services.parties import Role
from splitrange_services.transport.tensors import TensorSpec, specs_of

_PIXELS_A_PROBE, _MOST_PROXY_BYTES = 2**19, 2**29
# About as many as the decoder can learn from in its usual steps.
_PLENTY_OF_IMAGES = 8192
_FINAL, _ATTACKERS = "final", ("naive", "adaptive")


class _Occasion(NamedTuple):
    """What clients send at one time: from that `half`, with or without labels, and each image so many times."""

    half: State
    has_labels: bool
    releases: int
    is_early: bool = False


class _Finding(NamedTuple):
    """One attacker's images. `labels` are those that the server had, or else its own answers."""

    occasion: _Occasion
    images: Pixels
    labels: Indices
    leak: Leak
    still_gaining: float


class ActivationProbes:
    """`gallery` has the originals and each attacker's images, once `run` has returned."""

    def __init__(
        self,
        experiment: Experiment,
        truth: GroundTruth,
        schedule: Schedule,
        federation: Federation,
        client_half: State,
        on_progress: Callable[[float], None],
        attempts: Iterator[int],
    ) -> None:
        assert truth.victims is not None
        assert experiment.settings.activation_attack is not None
        self._options = experiment.settings.inversion.running(experiment.settings.activation_attack)
        self._experiment, self._settings = experiment, experiment.settings
        self._truth, self._victims = truth, truth.victims
        self._schedule, self._federation = schedule, federation
        self._client_half, self._on_progress = client_half, on_progress
        self._compute = Compute.choose(self._settings.train.device, self._settings.train.precision)
        self._batches = truth.victims.in_batches(truth.shards.honest, max(1, _PIXELS_A_PROBE // truth.spec.size**2))
        pixels, labels = zip(*((it.images.pixels, it.images.labels) for it in self._batches), strict=True)
        self._originals = Images(np.concatenate(pixels), np.concatenate(labels))
        self._scorer = ActivationScorer(self._originals, truth.victims, self._settings.seed)
        self._proxy = _proxy_images(experiment, truth)
        self._attempts = attempts
        self.gallery = {"original": self._originals.pixels}

    async def run(self) -> InversionResult:
        options, occasions = self._options, await self._occasions()
        found = await self._attack_each(occasions)
        self.gallery |= {name: it.images for name, it in found.items()}
        leaks = {name: it.leak for name, it in found.items()}
        worst = found[worst_attacker(leaks)]

        control = more = more_proxy = None
        if options.control and not has_leaked(leaks):
            first_layer = ServerKnowledge(self._first_layer(), self._proxy, self._truth.statistics, self._compute)
            self.gallery["undefended"], control = await in_model_thread(self._decode_here, first_layer, options)
        if not self._is_settled(found) and (control is None or mostly_works(control)):
            knowledge = await self._knowledge(worst.occasion, more_proxy := self._more_proxy())
            _, more = await in_model_thread(self._decode_here, knowledge, _at_full_strength(options))
        self._on_progress(1)
        return inversion_result(
            options,
            leaks,
            of="activation",
            floor=floor_of(self._originals.pixels, self._scorer.blind_guesses),
            undefended=control,
            label_floor=floor_of(self._originals.pixels, self._scorer.guesses(worst.labels)),
            proxy_images=len(self._proxy),
            releases=worst.occasion.releases,
            stopped_early=options.stop_early and self._is_settled(found),
            still_gaining=max(it.still_gaining for it in found.values()),
            with_more_images=more,
            more_images=more_proxy and len(more_proxy),
            untested="the client half of round 1 was not kept" * (self._has_early_half and EARLY not in occasions),
        )

    @property
    def _has_early_half(self) -> bool:
        return self._settings.training_rounds > 1 and not self._settings.is_inference

    async def _occasions(self) -> dict[str, _Occasion]:
        settings, half = self._settings, self._defended(self._client_half)
        releases = self._experiment.releases if draws_noise(half, self._truth.spec, self._compute) else 1
        occasions = {_FINAL: _Occasion(self._client_half, not settings.is_inference, releases)}
        # The server sees every round, and a half that has had little training often hides less.
        if self._has_early_half and (early := await self._federation.fetch_first_average(specs_of(self._client_half))):
            occasions[EARLY] = _Occasion(early, True, math.ceil(releases / settings.training_rounds), is_early=True)
        # A layer that is told the labels in training sends something else once the model is in use.
        if layers_of(half).takes_labels and not settings.is_inference:
            occasions[SERVED] = _Occasion(self._client_half, False, releases)
        return occasions

    async def _attack_each(self, occasions: dict[str, _Occasion]) -> dict[str, _Finding]:
        """The last half's two attackers keep their names. Of each other occasion, the better one takes its name."""
        stops_early, found = self._options.stop_early, dict[str, _Finding]()
        if stops_early and self._is_settled(first := await self._attack(occasions[_FINAL], 0, 0, is_short=True)):
            return first
        for place, (name, occasion) in enumerate(occasions.items()):
            attackers = await self._attack(occasion, place / len(occasions), 1 / len(occasions))
            better = attackers[worst_attacker({name: it.leak for name, it in attackers.items()})]
            found |= attackers if name == _FINAL else {name: better}
            if stops_early and self._is_settled(found):
                break
        return found

    def _is_settled(self, found: dict[str, _Finding]) -> bool:
        """Whether images have leaked, also by the limits of an audit that may judge this run."""
        audit, leaks = self._settings.audit, {name: it.leak for name, it in found.items()}
        return has_leaked(leaks) and has_leaked(
            leaks, LeakLimits(audit.max_psnr_gain, audit.max_ssim_gain, audit.max_leaked)
        )

    async def _attack(
        self, occasion: _Occasion, done: float, share: float, *, is_short: bool = False
    ) -> dict[str, _Finding]:
        """It is that `share` of all the work, after what is `done`."""
        for batch in self._batches:
            # With its running statistics, batch norm does to a few images what it does to them in a full batch.
            probe = Probe(batch_size=len(batch.places), defended=True, frozen_batch_norm=True, frozen=True)
            probe.early, probe.unlabelled = occasion.is_early, not occasion.has_labels
            images = {self._schedule.honest[batch.shard]: batch.places.tolist()}
            plan = Round.of_probe(self._settings, next(self._attempts), probe, images, occasion.releases)
            message = await self._federation.open_round(plan)
            await self._federation.train(message, plan.roster, lambda: None, images=images)
            await self._federation.forget_key(message)
        spec, count = self._truth.spec, len(self._originals)
        specs = dict.fromkeys(_ATTACKERS, TensorSpec((count, spec.channels, spec.size, spec.size), (torch.uint8,)))
        specs |= {"still_gaining": TensorSpec((), (torch.float32,)), "labels": TensorSpec((count,), (torch.int64,))}
        request = DecodingRequest(id=message.id, proxy_images=len(self._proxy), is_short=is_short)
        answer = await self._federation.decode(
            request, occasion.half, self._proxy, specs, lambda it: self._on_progress(done + share * it)
        )
        labels, gaining = answer["labels"].numpy(), float(answer["still_gaining"])
        decoded = {name: answer[name].movedim(1, -1).numpy() for name in _ATTACKERS}
        return {
            name: _Finding(occasion, it, labels, self._scorer.leak(it, labels), gaining) for name, it in decoded.items()
        }

    async def _knowledge(self, occasion: _Occasion, proxy: Images) -> ServerKnowledge:
        half, server = self._defended(occasion.half), None
        layers_of(half).releases = occasion.releases
        if not occasion.has_labels:
            server = self._compute.place(build_halves(self._truth.spec).server).eval()
            server.load_state_dict(
                await self._federation.fetch_model(Role.SPLIT_SERVER, 0, specs_of(server.state_dict()))
            )
        return ServerKnowledge(half, proxy, self._truth.statistics, self._compute, server)

    def _decode_here(self, knowledge: ServerKnowledge, options: InversionSettings) -> tuple[Pixels, Leak]:
        """For a control, which has what no server is given, and so runs in no service."""
        settings, compute = self._settings, self._compute
        stream = BatchStream(self._originals, self._truth.statistics, Augmentation(), compute, 0)
        images, labels = stream.at(torch.arange(len(self._originals)))
        with compute.seeded(derive_seed(settings.seed, "control")):
            parts = (it.split(settings.train.batch_size) for it in (images, labels))
            activations = torch.cat(list(map(knowledge.activate, *parts, strict=True))).detach()
            labels = knowledge.labels_seen(activations, labels)
            attack: ActivationAttack = build(INVERSION_ATTACK, options.attack, options, knowledge, lambda share: None)
            decoded = attack.decode(activations, labels).adaptive.movedim(1, -1).numpy()
        return decoded, self._scorer.leak(decoded, labels.cpu().numpy())

    def _first_layer(self) -> nn.Module:
        spec, model = self._truth.spec.undefended(), build_model(self._truth.spec)
        model.load_state_dict(self._client_half, strict=False)
        first = next(cut for cut in list_cuts(model, spec)[0] if cut.is_counted)
        half = cut_in_two(model, spec.model_copy(update={"cut": 1 if spec.is_built_in else first.name})).client
        return self._compute.place(half).eval()

    def _defended(self, state: State) -> nn.Module:
        spec = self._truth.spec
        half = defended_half(spec, client_defences(self._truth.defence, spec), self._compute)
        half.load_state_dict(state)
        return half.eval()

    def _more_proxy(self) -> Images:
        """With training images that are not attacked: twice as many, or plenty, as far as there are any."""
        proxy, wanted = self._proxy, max(len(self._proxy), _PLENTY_OF_IMAGES - len(self._proxy))
        more = _some_of(self._victims.others, wanted)
        return Images(np.concatenate([proxy.pixels, more.pixels]), np.concatenate([proxy.labels, more.labels]))


def _at_full_strength(options: InversionSettings) -> InversionSettings:
    """A decoder that was cut short can still work at the first cut, so that control would not show it up."""
    sizes = ("decoder_steps", "decoder_width", "decoder_search_steps")
    usual = DecoderOptions()
    largest = {key: max(getattr(options, key), getattr(usual, key)) for key in sizes}
    return options.model_copy(update=largest | {"decoder_lr": usual.decoder_lr})


def _proxy_images(experiment: Experiment, truth: GroundTruth) -> Images:
    if experiment.proxy:
        return replace(resize(experiment.proxy, truth.spec.size), labels=np.full(len(experiment.proxy), UNLABELLED))
    return _some_of(truth.data.test, len(truth.data.test))


def _some_of(images: Images, count: int) -> Images:
    most = _MOST_PROXY_BYTES // images.shape[-1] // images.shape[1] ** 2
    return images.take(np.random.default_rng(0).permutation(len(images))[: min(count, most)])
