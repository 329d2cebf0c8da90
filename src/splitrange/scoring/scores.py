"""Accuracy, balanced accuracy and fidelity, from predictions."""

import math
from collections.abc import Sequence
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


def commonest_answer(predictions: Labels, truth: Labels) -> float:
    """The share of the images that get it, with each true class counting alike."""
    weights = 1 / np.bincount(truth)[truth]
    return float(np.bincount(predictions, weights).max() / weights.sum())


def are_unequal(counts: Sequence[int]) -> bool:
    """Whether plain accuracy would mislead, given each class's count of test images."""
    return max(counts) > 1.5 * sum(counts) / int(np.count_nonzero(counts)) or max(counts) > 3 * min(
        filter(None, counts)
    )


def standard_error(balanced_accuracy: float, counts: Sequence[int]) -> float:
    """The rarest class sets it."""
    present = [count for count in counts if count]
    return math.sqrt(sum(balanced_accuracy * (1 - balanced_accuracy) / count for count in present)) / len(present)


def beats_guessing(balanced_accuracy: float, counts: Sequence[int], errors: float = 3) -> bool:
    """By that many standard errors, and by a tenth of the way to a perfect score."""
    chance = 1 / int(np.count_nonzero(counts))
    return balanced_accuracy - chance > max(errors * standard_error(chance, counts), (1 - chance) / 10)
