"""The secure cut: victims send activations, the split server decodes them, and the referee compares."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, Pixels
from splitrange.data.resize import resize
from splitrange.defences.activation import defended_half
from splitrange.defences.client import client_defences
from splitrange.inversion.activation_attack import UNLABELLED, ActivationAttack, ServerKnowledge
from splitrange.models.cuts import list_cuts
from splitrange.models.halves import State, build_model, cut_in_two
from splitrange.scoring.likeness import likeness
from splitrange.seeds import derive_seed, random_stream
from splitrange.settings.attack_options import DecoderOptions
from splitrange.settings.plugins import build
from splitrange.settings.schema import InversionSettings
from splitrange_orchestrator.evaluation.leak_scores import (
    Comparison,
    floor_of,
    inversion_result,
    leak_of,
    mismatch_turns,
)
from splitrange_orchestrator.evaluation.model_thread import in_model_thread
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Round, Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.results.records import InversionResult, Leak
from splitrange_orchestrator.verdicts.leak_outcome import EARLY, LeakLimits, has_leaked, mostly_works, worst_attacker
from splitrange_protos.v1.round_pb2 import Probe
from splitrange_services.transport.tensors import TensorSpec, specs_of

_PIXELS_A_PROBE, _MOST_PROXY_BYTES = 2**19, 2**29
# About as many as the decoder can learn from in its usual steps.
_PLENTY_OF_IMAGES = 8192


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
    ) -> None:
        assert truth.victims is not None
        self._settings = experiment.settings
        self._truth = truth
        self._victims = truth.victims
        self._schedule = schedule
        self._federation = federation
        self._client_half = client_half
        self._on_progress = on_progress
        self._compute = Compute.choose(self._settings.train.device, self._settings.train.precision)
        self._batches = truth.victims.in_batches(truth.shards.honest, max(1, _PIXELS_A_PROBE // truth.spec.size**2))
        pixels, labels = zip(*((it.images.pixels, it.images.labels) for it in self._batches), strict=True)
        self._originals = Images(np.concatenate(pixels), np.concatenate(labels))
        self._blind = np.broadcast_to(truth.victims.average_image, self._originals.shape)
        by_label = truth.victims.class_averages(self._originals.labels)
        self._guesses = max(self._blind, by_label, key=lambda it: likeness(self._originals.pixels, it).psnr.mean())
        self._proxy = _proxy_images(experiment, truth)
        self._attempt = 0
        self.gallery = {"original": self._originals.pixels}

    async def run(self) -> InversionResult:
        settings, audit = self._settings, self._settings.audit
        # The server sees every round, and a half that has had little training often hides less.
        is_long = settings.rounds > 1
        early_half = await self._federation.fetch_first_average(specs_of(self._client_half)) if is_long else {}
        parts = 1 + bool(early_half)
        final, still_gaining = await self._decode(self._client_half, lambda it: self._on_progress(it / parts))
        self.gallery |= final
        leaks = {name: self._leak(images) for name, images in final.items()}
        if early_half:
            early, gaining = await self._decode(early_half, lambda it: self._on_progress((1 + it) / 2), is_early=True)
            early_leaks = {name: self._leak(images) for name, images in early.items()}
            better, still_gaining = worst_attacker(early_leaks), max(still_gaining, gaining)
            self.gallery[EARLY], leaks[EARLY] = early[better], early_leaks[better]

        control = more = more_proxy = None
        if settings.inversion.control and not has_leaked(leaks):
            self.gallery["undefended"] = await in_model_thread(
                self._decode_here, self._first_layer(), self._proxy, settings.inversion
            )
            control = self._leak(self.gallery["undefended"])
        # An audit judges this run by its own limits.
        limits = LeakLimits(), LeakLimits(audit.max_psnr_gain, audit.max_ssim_gain, audit.max_leaked)
        if not all(has_leaked(leaks, it) for it in limits) and (control is None or mostly_works(control)):
            half = self._defended(early_half if worst_attacker(leaks) == EARLY else self._client_half)
            more_proxy = self._more_proxy()
            more = self._leak(
                await in_model_thread(self._decode_here, half, more_proxy, _at_full_strength(settings.inversion))
            )
        self._on_progress(1)
        return inversion_result(
            settings.inversion,
            leaks,
            of="activation",
            floor=floor_of(self._originals.pixels, self._blind),
            undefended=control,
            label_floor=floor_of(self._originals.pixels, self._guesses),
            proxy_images=len(self._proxy),
            still_gaining=still_gaining,
            with_more_images=more,
            more_images=more_proxy and len(more_proxy),
            untested="the client half of round 1 was not kept" * (is_long and not early_half),
        )

    async def _decode(
        self, half: State, on_progress: Callable[[float], None], *, is_early: bool = False
    ) -> tuple[dict[str, Pixels], float]:
        """Each attacker's images, and what the decoder was still gaining."""
        for batch in self._batches:
            # With its running statistics, batch norm does to a few images what it does to them in a full batch.
            probe = Probe(batch_size=len(batch.places), defended=True, frozen_batch_norm=True, early=is_early)
            self._attempt += 1
            images = {self._schedule.honest[batch.shard]: batch.places.tolist()}
            plan = Round.of_probe(self._settings, self._attempt, probe, images)
            message = await self._federation.open_round(plan)
            await self._federation.train(message, plan.roster, lambda: None, images=images)
            await self._federation.forget_key(message)
        spec = self._truth.spec
        pixels = TensorSpec((len(self._originals), spec.channels, spec.size, spec.size), (torch.uint8,))
        specs = {"naive": pixels, "adaptive": pixels, "still_gaining": TensorSpec((), (torch.float32,))}
        found = await self._federation.decode(message.id, half, self._proxy, specs, on_progress)
        still_gaining = float(found.pop("still_gaining"))
        return {name: found[name].movedim(1, -1).numpy() for name in ("naive", "adaptive")}, still_gaining

    def _leak(self, images: Pixels) -> Leak:
        """The server is told the label, so chance is how often an image passes for another of its class."""
        originals, labels = self._originals.pixels, self._originals.labels
        random = random_stream(self._settings.seed, "mismatches")
        classes = {label: self._victims.others_of_class(label) for label in np.unique(labels).tolist()}

        def mismatch() -> Comparison:
            strangers = [classes[it].take(random.integers(len(classes[it]), size=1)).pixels for it in labels]
            return Comparison(np.concatenate(strangers), images, self._guesses)

        mismatches = (mismatch() for _ in range(mismatch_turns(len(images))))
        return leak_of(Comparison(originals, images, self._guesses), mismatches)

    def _decode_here(self, half: nn.Module, proxy: Images, options: InversionSettings) -> Pixels:
        """For a control, which has what no server is given, and so runs in no service."""
        settings, statistics, compute = self._settings, self._truth.statistics, self._compute
        knowledge = ServerKnowledge(half, proxy, statistics, compute)
        stream = BatchStream(self._originals, statistics, Augmentation(), compute, 0)
        images, labels = stream.at(torch.arange(len(self._originals)))
        with compute.seeded(derive_seed(settings.seed, "control")):
            activations = torch.cat([half(part) for part in images.split(settings.train.batch_size)]).detach()
            attack: ActivationAttack = build(INVERSION_ATTACK, options.attack, options, knowledge, lambda share: None)
            return attack.decode(activations, labels).adaptive.movedim(1, -1).numpy()

    def _first_layer(self) -> nn.Module:
        spec, model = self._truth.spec, build_model(self._truth.spec)
        model.load_state_dict(self._client_half, strict=False)
        first = next(cut for cut in list_cuts(model, spec)[0] if cut.is_counted)
        half = cut_in_two(model, spec.model_copy(update={"cut": 1 if spec.is_built_in else first.name})).client
        return self._compute.place(half)

    def _defended(self, state: State) -> nn.Module:
        spec = self._truth.spec
        half = defended_half(spec, client_defences(self._truth.defence, spec), self._compute)
        half.load_state_dict(state)
        return half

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
