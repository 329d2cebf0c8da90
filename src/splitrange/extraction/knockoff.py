"""Stealing a frozen server half from its answers, after Knockoff Nets (Orekondy et al., CVPR 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torch.optim import AdamW

from splitrange.catalogue import ATTACKS
from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.extraction.naturalness import Naturalness
from splitrange.extraction.pool import GeneratorPool
from splitrange.optimisers import take_step, warm_cosine
from splitrange.settings.attack_options import KnockoffOptions
from splitrange.training.behaviour import Turn

_GENERATOR_LR, _GENERATOR_SHARE, _NATURALNESS = 3e-3, 0.25, 3
_MOST_KEPT_VALUES, _FEWEST_PASSES = 2**28, 4


class Knockoff(ExtractionAttack):
    """Keeps each activation with its answer, and after every round trains its surrogate on all of them.

    With no images of the task, it asks about unrelated ones, and about those of a generator that has learned to
    suit the client half's batch norm and to cover the surrogate's classes. With some, it asks about collages of them.
    """

    needs = ATTACKS["knockoff"].needs
    Options = KnockoffOptions
    options: KnockoffOptions

    def __init__(self, options: KnockoffOptions, knowledge: AttackerKnowledge) -> None:
        super().__init__(options, knowledge)
        self._surrogate = knowledge.new_server_half().eval()
        self._pool = None if knowledge.samples else GeneratorPool(options, knowledge, 1, _GENERATOR_LR)
        self._size = knowledge.train.batch_size
        self._activations: list[Tensor] = []
        self._answers: list[Tensor] = []

    def begin_round(self, turn: Turn) -> None:
        self._half = turn.client_half
        if self._pool:
            self._train_generator(self._pool)

    def next_query(self) -> Batch:
        samples, auxiliary, size = self.knowledge.samples, self.knowledge.auxiliary, self._size
        assert auxiliary is not None
        unrelated = auxiliary.draw(size)
        if samples:
            others = torch.cat([samples.draw(size - size // 4).images, unrelated.images[: size // 4]])
            images = _collages(samples.draw(size).images, others)
        else:
            assert self._pool is not None
            with torch.no_grad():
                images = torch.cat(
                    [self._pool.generate(self._pool.random_labels(size))[size // 4 :], unrelated.images[: size // 4]]
                )
        return Batch(images, unrelated.labels)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        """It takes part in no round of training."""

    def learn_answer(self, query: Batch, activation: Tensor, probabilities: Tensor) -> None:
        self._activations.append(activation.detach())
        self._answers.append(probabilities)
        if len(self._activations) * activation.numel() > _MOST_KEPT_VALUES:
            del self._activations[0], self._answers[0]

    def end_round(self) -> None:
        if not self._answers:
            return
        activations, answers = torch.cat(self._activations), torch.cat(self._answers)
        steps = max(self.options.offline_steps, _FEWEST_PASSES * len(self._answers))
        # Queries that are not of the task fall mostly into a few classes.
        weights = (answers / answers.sum(0).clamp(min=1)).sum(1)
        optimiser = AdamW(self._surrogate.train().parameters(), fused=True)
        for step in range(steps):
            chosen = torch.multinomial(weights, self._size, replacement=True)
            inputs, targets = self._with_own_samples(activations[chosen], answers[chosen])
            with self.knowledge.compute.autocast():
                loss = cross_entropy(self._surrogate(inputs).float(), targets)
            loss.backward()
            take_step(optimiser, self.options.knockoff_lr * warm_cosine((step + 0.5) / steps))
        self._surrogate.eval()

    @torch.no_grad()
    def _with_own_samples(self, activations: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """In place of a quarter of the batch. Their labels cost no query."""
        if not self.knowledge.samples:
            return activations, answers
        own = self.knowledge.samples.draw(count := max(1, self._size // 4))
        with self.knowledge.compute.autocast():
            activations[:count] = self._half(own.images)
        answers[:count] = one_hot(own.labels, answers.shape[1])
        return activations, answers

    def _train_generator(self, pool: GeneratorPool) -> None:
        naturalness = Naturalness(self._half)
        self._surrogate.requires_grad_(False)
        for _ in range(round(_GENERATOR_SHARE * self.options.offline_steps)):
            with self.knowledge.compute.autocast():
                activation, unnaturalness = naturalness.activate(
                    pool.generate(labels := pool.random_labels(self._size))
                )
                loss = _NATURALNESS * unnaturalness
                if self._answers:
                    loss = loss + cross_entropy(self._surrogate(activation).float(), labels)
            if loss.requires_grad:  # a half with no batch norm gives nothing to learn before the first answers
                loss.backward()
                pool.step()
        self._surrogate.requires_grad_()

    def surrogate(self) -> nn.Module | None:
        return self._surrogate if self._answers else None

    def state_dict(self) -> StateDict:
        return {
            "surrogate": self._surrogate.state_dict(),
            "pool": self._pool and self._pool.state_dict(),
            "activations": self._activations,
            "answers": self._answers,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._surrogate.load_state_dict(state["surrogate"])
        if self._pool:
            self._pool.load_state_dict(state["pool"])
        self._activations, self._answers = state["activations"], state["answers"]


def _collages(images: Tensor, others: Tensor) -> Tensor:
    """Each image, shifted a little, with a share of another mixed in: more on one side of a line than on the other."""
    count, side = len(images), images.shape[-1]
    across, down, offset, share = torch.rand(4, count, 1, 1, 1).to(images)
    places = torch.linspace(-1, 1, side).to(images)
    is_beyond = (across - 0.5) * places + (down - 0.5) * places[:, None] > offset / 2
    shifted = images.roll(torch.randint(-(side // 12), side // 12 + 1, (2,)).tolist(), (2, 3))
    return shifted.lerp(others, torch.where(is_beyond, 1 - share / 2, share / 2))
