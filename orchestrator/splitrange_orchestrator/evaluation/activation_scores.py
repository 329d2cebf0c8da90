"""Reconstructions from activations, against what the split server could guess without them."""

import numpy as np

from splitrange.data.dataset import Images, Indices, Pixels
from splitrange.scoring.likeness import likeness
from splitrange.seeds import random_stream
from splitrange_orchestrator.evaluation.leak_scores import Comparison, leak_of, mismatch_turns, picked_out
from splitrange_orchestrator.experiment.victims import Victims
from splitrange_orchestrator.results.records import Leak


class ActivationScorer:
    """The server has a label for each image: the one that it was sent, or else its own answer."""

    def __init__(self, originals: Images, victims: Victims, seed: int) -> None:
        self._originals, self._victims, self._seed = originals, victims, seed
        self.blind_guesses = np.broadcast_to(victims.average_image, originals.shape)

    def guesses(self, labels: Indices) -> Pixels:
        by_label = self._victims.class_averages(labels)
        return max(self.blind_guesses, by_label, key=lambda it: likeness(self._originals.pixels, it).psnr.mean())

    def leak(self, images: Pixels, labels: Indices) -> Leak:
        """Chance is how often an image passes for another with its label."""
        random, true = (
            random_stream(self._seed, "mismatches"),
            Comparison(self._originals.pixels, images, self.guesses(labels)),
        )
        mismatches = (
            true._replace(originals=self._victims.strangers(labels, random)) for _ in range(mismatch_turns(len(images)))
        )
        leak = leak_of(true, mismatches)
        leak.picked_out = picked_out(true, lambda: self._victims.strangers(self._originals.labels, random))
        return leak
