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


def score_relabelled(predictions: Labels, truth: Labels) -> Score:
    """Under the one-to-one renaming of the predicted classes that does best on these very images: an upper bound."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    classes = max(predictions.max(), truth.max()) + 1
    counts = np.bincount(predictions * classes + truth, minlength=classes**2).reshape(classes, classes)
    by_count, by_recall = (
        score(linear_sum_assignment(gains, maximize=True)[1][predictions], truth)
        for gains in (counts, counts / counts.sum(0).clip(min=1))
    )
    return Score(by_count.accuracy, by_recall.balanced_accuracy)
