"""Inverting Gradients (Geiping et al., 2020): a search for the images whose gradient is the observed one."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, one_hot
from torch.optim import Adam

from splitrange.catalogue import INVERSION_ATTACKS
from splitrange.evidence import Evidence
from splitrange.inversion.attack import InversionAttack, Reconstruction
from splitrange.inversion.general_replica import GeneralReplica
from splitrange.inversion.labels import ends_in_classifier, recover_labels, shows_labels
from splitrange.inversion.objectives import AdaptiveObjective, NaiveObjective
from splitrange.inversion.replica import Replica, obstacle_to_replica
from splitrange.models.halves import activation_shape
from splitrange.optimisers import take_step
from splitrange.seeds import derive_seed
from splitrange.settings.attack_options import InvertingGradientsOptions

_NAIVE_LR, _NAIVE_DROPS = 0.1, (3 / 8, 5 / 8, 7 / 8)
_ADAPTIVE_LR, _REPLY_LR = 0.3, 0.01
# Wide gates find the picture, and narrower ones sharpen it. True ones finish it, where the network is shallow.
_FIRST_SOFTNESS, _LAST_SOFTNESS, _SOFT_SHARE = 0.8, 0.3, 0.8

_Tensors = tuple[Tensor, ...]


class InvertingGradients(InversionAttack):
    needs = INVERSION_ATTACKS["ig"].needs
    Options = InvertingGradientsOptions
    options: InvertingGradientsOptions

    def reconstruct(self, evidence: Sequence[Evidence], on_progress: Callable[[float], None]) -> Reconstruction:
        restarts = self.options.restarts
        searches: list[_Tensors] = []
        for restart in range(restarts):
            # Fused attention has no second derivative.
            with self.knowledge.compute.seeded(derive_seed(self.seed, "start", restart)), sdpa_kernel(SDPBackend.MATH):
                searches.append(self._share(evidence, lambda done: on_progress((len(searches) + done) / restarts)))
        objectives, images, labels = (torch.stack(part) for part in zip(*searches, strict=True))
        chosen = objectives.argmin(0), torch.arange(len(evidence))
        return Reconstruction(images[chosen], labels[chosen])

    def _share(self, evidence: Sequence[Evidence], on_progress: Callable[[float], None]) -> _Tensors:
        """The updates are shared out among threads, as one search has too small operations to keep several busy."""
        start, threads = self._start(evidence), torch.get_num_threads()
        count = 1 if start[0].is_cuda else min(threads, len(evidence))
        parts = [slice(len(evidence) * it // count, len(evidence) * (it + 1) // count) for it in range(count)]

        def search(part: slice) -> _Tensors:
            return self._search(evidence[part], tuple(it[:, part].clone() for it in start), on_progress)

        if count == 1:
            return search(parts[0])
        with ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(threads // count,)) as pool:
            found = list(pool.map(search, parts))
        torch.set_num_threads(threads)
        return tuple(map(torch.cat, zip(*found, strict=True)))

    def _search(self, evidence: Sequence[Evidence], start: _Tensors, on_progress: Callable[[float], None]) -> _Tensors:
        """For each update: the lowest objective that was met, and the images and labels that had it."""
        options, knowledge = self.options, self.knowledge
        is_plain = not obstacle_to_replica(knowledge.half, start[0][0].detach())
        replica = (Replica if is_plain else GeneralReplica)(
            knowledge.half, knowledge.frozen_batch_norm, evidence[0].contributors
        )
        objective = (
            AdaptiveObjective(evidence, options.adaptive_tv)
            if self.adaptive
            else NaiveObjective(evidence, options.naive_tv)
        )
        images, labels, reply = start[0].requires_grad_(), start[1], start[2].requires_grad_()
        darkest, brightest = (knowledge.standardiser.to_inputs(images.new_tensor(level)) for level in (0, 255))

        def loss(outputs: Tensor) -> Tensor:
            # A trained classifier's softmax saturates, and leads the search astray. So the adaptive attacker searches
            # for the gradient at the outputs as well. Both must if they have no labels, as in split mode.
            if self.adaptive or not self._reads_labels:
                return (outputs * reply).sum()
            return cross_entropy(outputs.flatten(0, 1), labels.flatten(), reduction="sum")

        lrs = (_ADAPTIVE_LR if self.adaptive else _NAIVE_LR, _REPLY_LR)
        betas = (0.9, 0.99 if self.adaptive else 0.999)
        optimisers = [Adam([it], betas=betas, fused=True) for it in (images, reply)]
        lowest, best = images.new_full((len(evidence),), torch.inf), images.detach().clone()
        for iteration in range(options.iterations):
            done = iteration / options.iterations
            if self.adaptive:
                replica.soften_gates(_softness(done))
            values = objective(images, replica.run(images, loss))
            values.sum().backward(inputs=[images, reply])
            with torch.no_grad():
                best = images.where((values < lowest).view(-1, 1, 1, 1), best)
                lowest = lowest.fmin(values)
                if not self.adaptive and images.grad is not None:
                    images.grad.sign_()
                for optimiser, lr in zip(optimisers, lrs, strict=True):
                    take_step(optimiser, lr * self._lr_share(done))
                images.clamp_(darkest, brightest)
            on_progress(done)
        if self.adaptive and not knowledge.spec.is_split:
            are_shown = [self._reads_labels and shows_labels(it) for it in evidence]
            labels = labels.where(labels.new_tensor(are_shown).bool(), reply.argmin(-1))
        return lowest, best.transpose(0, 1), labels.T

    def _start(self, evidence: Sequence[Evidence]) -> tuple[Tensor, Tensor, Tensor]:
        """The images, their labels and the gradient at the half's outputs, each (batch, updates, ...)."""
        spec, average = self.knowledge.spec, self.knowledge.average_image
        leading = (self.knowledge.batch_size, len(evidence))
        noise = torch.randn(*leading, *average.shape, device=average.device)
        images = average + 0.1 * noise if self.adaptive else noise
        if not self._reads_labels:
            labels = torch.full(leading, -1, device=average.device)
            reply = 0.1 * torch.randn(*leading, *activation_shape(spec), device=average.device)
        else:
            labels = torch.stack([recover_labels(it, self.knowledge.batch_size) for it in evidence], 1)
            reply = 1 / spec.classes - one_hot(labels, spec.classes)
        return images.contiguous(), labels, reply

    @cached_property
    def _reads_labels(self) -> bool:
        spec = self.knowledge.spec
        return not spec.is_split and ends_in_classifier(self.knowledge.half, spec.classes)

    def _lr_share(self, done: float) -> float:
        if self.adaptive:
            return (1 + math.cos(math.pi * done)) / 2
        return 0.1 ** sum(done >= drop for drop in _NAIVE_DROPS)


def _softness(done: float) -> float:
    return _FIRST_SOFTNESS * math.pow(_LAST_SOFTNESS / _FIRST_SOFTNESS, done) if done < _SOFT_SHARE else 0
