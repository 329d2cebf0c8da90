"""MultiGAN: a pool of generators that take turns."""

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam

from splitrange.checkpoint import StateDict
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.generator import Generator
from splitrange.models.initialisation import initialise
from splitrange.optimisers import load_optimiser, take_step
from splitrange.seeds import derive_seed, random_stream
from splitrange.settings.attack_options import GeneratorOptions

_PREVIEW_BATCH = 64


class GeneratorPool:
    def __init__(self, options: GeneratorOptions, knowledge: AttackerKnowledge, count: int, lr: float) -> None:
        self._knowledge, self._steps_all = knowledge, options.step_all_generators
        self._random = random_stream(knowledge.seed, "noise")
        with knowledge.compute.seeded(derive_seed(knowledge.seed, "generators")):
            new = (Generator(knowledge.spec, options.generator_width, options.generator_inputs) for _ in range(count))
            self._generators = [knowledge.compute.place(initialise(it, knowledge.spec)) for it in new]
        self._optimisers = [
            Adam(generator.parameters(), lr, (0.5, 0.999), fused=True) for generator in self._generators
        ]
        self._turn = -1

    def random_labels(self, count: int) -> Tensor:
        labels = self._random.integers(self._knowledge.spec.classes, size=count)
        return self._knowledge.compute.move(torch.from_numpy(labels))

    def generate(self, labels: Tensor) -> Tensor:
        """One image a label, from the generator whose turn it is."""
        self._turn = (self._turn + 1) % len(self._generators)
        return self._run(self._generators[self._turn], labels, self._random)

    def step(self) -> None:
        """Updates the generator that made the last images, from the gradient that has reached it, if any has."""
        for place, optimiser in enumerate(self._optimisers):
            if self._steps_all and optimiser.state:
                for weight in self._generators[place].parameters():
                    weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            if self._steps_all or place == self._turn:
                take_step(optimiser)

    @torch.no_grad()
    def preview(self, rows: int, classes: int) -> Tensor:
        """A row a generator. It draws its own noise, so looking changes nothing."""
        random = random_stream(self._knowledge.seed, "preview")
        # Batch norm needs a batch like those of training: full, and of all classes.
        labels = self._knowledge.compute.move(torch.arange(_PREVIEW_BATCH) % self._knowledge.spec.classes)
        generators = [self._generators[row % len(self._generators)] for row in range(rows)]
        return torch.stack([self._run(generator, labels, random, classes) for generator in generators])

    def state_dict(self) -> StateDict:
        return {
            "generators": [it.state_dict() for it in self._generators],
            "optimisers": [it.state_dict() for it in self._optimisers],
            "random": self._random.bit_generator.state,
            "turn": self._turn,
        }

    def load_state_dict(self, state: StateDict) -> None:
        for place, generator in enumerate(self._generators):
            generator.load_state_dict(state["generators"][place])
            load_optimiser(self._optimisers[place], state["optimisers"][place])
        self._random.bit_generator.state, self._turn = state["random"], state["turn"]

    def _run(
        self, generator: Generator, labels: Tensor, random: np.random.Generator, kept: int | None = None
    ) -> Tensor:
        noise = torch.from_numpy(random.standard_normal((len(labels), generator.inputs), np.float32))
        return generator.enlarge(generator(self._knowledge.compute.move(noise), labels)[:kept].float())
