"""From the part of an update that arrived in the clear to evidence about the gradient behind it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from splitrange.defences.client import ClientDefence
from splitrange.encryption.encoding import Encoding, Mask, Update
from splitrange.evidence import Evidence, GradientEvidence
from splitrange.settings.schema import EncryptionSettings

# The largest entry left in the clear over their root mean square, as measured on `convnet`, for when noise hides it.
_THRESHOLD_OVER_RMS = 2.5


class Observation(NamedTuple):
    """`update` is 0 wherever it is `hidden`, unless it is the decrypted average of `averaged` updates.

    The rest is how it was made, which is no secret in a federation.
    """

    update: Update
    hidden: Mask
    lr: float
    encryption: EncryptionSettings
    defences: Sequence[ClientDefence]
    averaged: int | None = None


def read_naively(observation: Observation, half: nn.Module) -> Evidence:
    """Takes hidden entries for zeros, and the rest as it comes."""
    changes = _by_name(observation.update, half)
    gradients = {name: changes[name] / -observation.lr for name, _ in half.named_parameters()}
    return Evidence({name: GradientEvidence.at_face_value(gradient) for name, gradient in gradients.items()}, {})


def read_adaptively(observation: Observation, half: nn.Module) -> Evidence:
    if observation.averaged:
        return _read_average(observation, observation.averaged, half)
    evidence, hidden = read_naively(observation, half), _by_name(observation.hidden, half)
    encryption = observation.encryption
    if encryption.is_partial and not observation.hidden.all():
        visible, rms = _clear_part(observation)
        evidence.add_noise(encryption.noise * rms)
        if encryption.mask == "own":
            bounded, bound = observation.hidden.copy(), _THRESHOLD_OVER_RMS * rms
            if not rms:
                # Only zeros are visible, and the mask took the earlier ones. After those it marks what is not zero.
                # The attack is free of scale, so any bound serves.
                bounded[: bounded.argmin()], bound = False, 1
            elif not encryption.noise:
                bound = np.abs(visible).max()
            for name, where in _by_name(bounded, half).items():
                if name in evidence.gradients:
                    evidence.gradients[name].forget(where, at_least=float(bound))
    for name, reading in evidence.gradients.items():
        reading.forget(hidden[name])
    if not encryption.fraction:  # buffers are encrypted whenever anything is
        evidence.statistics = _batch_statistics(_by_name(observation.update, half), half)
    for defence in reversed(observation.defences):
        defence.disclose(evidence, half, observation.lr)
    return evidence


def _read_average(observation: Observation, contributors: int, half: nn.Module) -> Evidence:
    """Nothing is hidden, and the clients' noise has partly cancelled."""
    evidence = read_naively(observation, half)
    evidence.contributors = contributors
    evidence.statistics = _batch_statistics(_by_name(observation.update, half), half)
    for defence in reversed(observation.defences):
        defence.disclose(evidence, half, observation.lr)
    for reading in evidence.gradients.values():
        reading.noise = reading.noise / contributors
    if (noise := observation.encryption.noise) and not observation.hidden.all():
        variance, hidden = (noise * _clear_part(observation)[1]) ** 2, _by_name(observation.hidden, half)
        for name, reading in evidence.gradients.items():
            reading.noise = reading.noise + variance * ~hidden[name]
    return evidence


def _clear_part(observation: Observation) -> tuple[NDArray[np.float64], float]:
    """As a gradient, and its root mean square before any noise."""
    visible = observation.update[~observation.hidden].astype(np.float64) / observation.lr
    return visible, math.sqrt(np.square(visible).mean() / (1 + observation.encryption.noise**2))


def _by_name(vector: Update | Mask, half: nn.Module) -> dict[str, Tensor]:
    return Encoding(half).by_name(torch.from_numpy(vector).to(next(half.parameters()).device))


def _batch_statistics(changes: dict[str, Tensor], half: nn.Module) -> dict[str, Tensor]:
    """One step moves a running statistic a known share of the way to the batch's."""
    return {
        f"{name}.{kind}": getattr(layer, kind) + changes[f"{name}.{kind}"] / layer.momentum
        for name, layer in half.named_modules()
        if isinstance(layer, nn.BatchNorm2d) and layer.momentum and changes[f"{name}.num_batches_tracked"]
        for kind in ("running_mean", "running_var")
    }
