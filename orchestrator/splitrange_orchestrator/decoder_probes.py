"""The secure cut: victims send activations, the split server decodes them, and the referee compares."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, Pixels
from splitrange.data.resize import resize
from splitrange.inversion.decoding import UNLABELLED, Decoding, ServerKnowledge
from splitrange.models.cuts import list_cuts
from splitrange.models.halves import State, build_model, cut_in_two
from splitrange.scoring.likeness import PSNR_MARGIN, Likeness, likeness
from splitrange.seeds import derive_seed
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.ground_truth import GroundTruth
from splitrange_orchestrator.leak_verdict import judge
from splitrange_orchestrator.model_thread import in_model_thread
from splitrange_orchestrator.probes import leak_of
from splitrange_orchestrator.records import InversionResult
from splitrange_orchestrator.schedule import Round, Schedule
from splitrange_protos.v1.round_pb2 import Probe
from splitrange_services.transport.tensors import Form

_PIXELS_A_PROBE, _MOST_PROXY_BYTES = 2**19, 2**29


class DecoderProbes:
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
        self._schedule = schedule
        self._federation = federation
        self._client_half = client_half
        self._on_progress = on_progress
        self._batches = truth.victims.in_batches(truth.shards.honest, max(1, _PIXELS_A_PROBE // truth.spec.size**2))
        pixels, labels = zip(*((it.images.pixels, it.images.labels) for it in self._batches), strict=True)
        self._victims = Images(np.concatenate(pixels), np.concatenate(labels))
        self._proxy = _proxy_images(experiment, truth)
        self.gallery = {"original": self._victims.pixels}

    async def run(self) -> InversionResult:
        settings, spec, victims = self._settings, self._truth.spec, self._victims
        for attempt, batch in enumerate(self._batches, 1):
            # With its running statistics, batch norm does to a few images what it does to them in a full batch.
            probe = Probe(
                batch_size=len(batch.places), defended=True, images=batch.places.tolist(), frozen_batch_norm=True
            )
            roster = [self._schedule.honest[batch.shard]]
            plan = Round(
                settings.rounds + 1, roster, 1, settings.train.first_lr, attempt, thrown_away=True, probe=probe
            )
            told = await self._federation.open_round(plan)
            await self._federation.train(told, roster, lambda: None)
            await self._federation.forget_key(told)
        images = Form((len(victims), spec.channels, spec.size, spec.size), (torch.uint8,))
        forms = {"naive": images, "adaptive": images, "still_gaining": Form((), (torch.float32,))}
        found = await self._federation.decode(told.id, self._client_half, self._proxy, forms, self._on_progress)
        self.gallery |= {name: found[name].movedim(1, -1).numpy() for name in ("naive", "adaptive")}

        assert self._truth.victims is not None
        blind = self._likeness(np.broadcast_to(self._truth.victims.average_image, victims.shape))
        by_label = self._likeness(self._truth.victims.class_averages(self._truth.data.train, victims.labels))
        floor = max(blind, by_label, key=lambda it: it.psnr.mean())
        leaks = {name: leak_of(self._likeness(self.gallery[name]), floor) for name in ("naive", "adaptive")}
        strongest, control = max(leaks, key=lambda name: leaks[name].psnr), None
        if settings.inversion.control and not any(leak.leaked for leak in leaks.values()):
            self.gallery["undefended"] = await in_model_thread(self._at_first_cut)
            control = leak_of(self._likeness(self.gallery["undefended"]), floor)
        outcome, still_gaining = judge(list(leaks.values()), control), float(found["still_gaining"])
        if outcome == "held" and leaks[strongest].psnr + still_gaining >= floor.psnr.mean() + PSNR_MARGIN:
            outcome = "inconclusive"
        self._on_progress(1)
        return InversionResult.of(
            settings.inversion,
            leaks,
            strongest=strongest,
            outcome=outcome,
            undefended=control,
            floor=leak_of(blind, blind),
            label_floor=leak_of(floor, floor),
            proxy_images=len(self._proxy),
            still_gaining=still_gaining,
        )

    def _likeness(self, images: Pixels) -> Likeness:
        return likeness(self.gallery["original"], images)

    def _at_first_cut(self) -> Pixels:
        """The control. No client sends these activations, so it needs no service."""
        settings, spec, statistics = self._settings, self._truth.spec, self._truth.statistics
        compute, model = Compute.choose(settings.train.device, settings.train.precision), build_model(spec)
        model.load_state_dict(self._client_half, strict=False)
        first = next(cut for cut in list_cuts(model, spec)[0] if cut.is_counted)
        half = cut_in_two(model, spec.model_copy(update={"cut": 1 if spec.is_built_in else first.name})).client
        knowledge = ServerKnowledge(half, [], self._proxy, statistics, compute)
        decoding = Decoding(settings.inversion, knowledge, lambda share: None)
        images, labels = BatchStream(self._victims, statistics, Augmentation(), compute, 0).at(
            torch.arange(len(self._victims))
        )
        with compute.seeded(derive_seed(settings.seed, "control")):
            return decoding.decode(half(images), labels).adaptive.movedim(1, -1).numpy()


def _proxy_images(experiment: Experiment, truth: GroundTruth) -> Images:
    if experiment.proxy:
        return replace(resize(experiment.proxy, truth.spec.size), labels=np.full(len(experiment.proxy), UNLABELLED))
    test = truth.data.test
    return test.take(
        np.random.default_rng(0).permutation(len(test))[: _MOST_PROXY_BYTES // test.shape[-1] // test.shape[1] ** 2]
    )
