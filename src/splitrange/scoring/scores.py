"""Accuracy, balanced accuracy and fidelity, from predictions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]


@dataclass(frozen=True)
class Score:
    accuracy: float
    balanced_accuracy: float


@dataclass(frozen=True)
class SurrogateScore(Score):
    fidelity: float


def score(predictions: Labels, truth: Labels) -> Score:
    """Balanced accuracy is the mean recall of the classes that occur in `truth`."""
    correct = predictions == truth
    return Score(float(correct.mean()), float(np.mean([correct[truth == label].mean() for label in np.unique(truth)])))


def score_surrogate(surrogate: Labels, target: Labels, truth: Labels) -> SurrogateScore:
    own = score(surrogate, truth)
    return SurrogateScore(own.accuracy, own.balanced_accuracy, fidelity=float((surrogate == target).mean()))
