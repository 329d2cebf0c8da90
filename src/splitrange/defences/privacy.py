"""Client-level differential privacy: each client clips its own update and adds Gaussian noise to it."""

import math
import os

import numpy as np
import torch
from torch import nn

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence, Guarantee
from splitrange.encryption.encoding import Encoding, Update
from splitrange.evidence import Evidence
from splitrange.settings.defence_options import PrivacyOptions


class ClipAndNoise(ClientDefence):
    needs = CLIENT_DEFENCES["dp"].needs
    Options = PrivacyOptions
    options: PrivacyOptions

    def on_update(self, update: Update, encoding: Encoding) -> None:
        """Covers weights and batch-norm statistics. Integer buffers count steps, whatever the data."""
        covered, clip = encoding.floating_point(), self.options.dp_clip
        values = update[covered].astype(np.float64)
        values *= clip / max(clip, float(np.linalg.norm(values)))
        update[covered] = values + self.options.dp_noise * clip * _secret_normal(len(values))

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        evidence.add_noise(self.options.dp_noise * self.options.dp_clip / lr)
        evidence.statistics = {}  # scaled by a factor that only the client knows

    def guarantee(self, uploads: int) -> Guarantee | None:
        """Not for a subclass that changes the mechanism."""
        is_as_proved = type(self).on_update is ClipAndNoise.on_update
        return Guarantee(epsilon(self.options, uploads), self.options.dp_delta) if is_as_proved else None


def _secret_normal(count: int) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    """From the operating system: whoever can repeat the noise can subtract it."""
    uniform = ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2**52
    return torch.special.ndtri(torch.from_numpy(uniform)).numpy()  # type: ignore[no-any-return]


def epsilon(options: PrivacyOptions, uploads: int) -> float:
    """For one client's data against any other, to an observer of all of its uploads.

    Two clipped updates can lie twice the clip apart. Sampling earns nothing: the aggregator knows who took part.
    """
    from dp_accounting import get_epsilon_gaussian  # slow to import, and no service needs it

    return float(get_epsilon_gaussian(options.dp_noise / 2 / math.sqrt(uploads), options.dp_delta))
