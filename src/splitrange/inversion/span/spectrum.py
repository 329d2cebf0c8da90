"""Images by their cosine transform, in which a photograph's amplitudes fall as the frequency rises."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

# Photographs vary far less in colour than in brightness.
_COLOUR_SHARE = 0.4
_LOWEST_FREQUENCY = 2


class Spectrum:
    def __init__(self, size: int, device: torch.device) -> None:
        steps = torch.arange(size, device=device)
        self._cosines = normalize(torch.cos(math.pi / size * steps[:, None] * (steps + 0.5)), dim=1)
        self._frequencies = (steps[:, None] ** 2 + steps**2).sqrt() + _LOWEST_FREQUENCY

    def images(self, coefficients: Tensor, falloff: float) -> Tensor:
        """Both are (images, channels, size, size). Coefficients of deviation 1 give about that in the pixels."""
        amplitudes = self._frequencies**-falloff
        images = self._cosines.T @ (coefficients * amplitudes / amplitudes.square().mean().sqrt()) @ self._cosines
        return images.mean(1, keepdim=True).lerp(images, _COLOUR_SHARE)

    def made_up_photographs(self, count: int, channels: int) -> Tensor:
        """Blots of texture that cover each other, as inputs. The attacker has no real images."""

        def noise(*shape: int) -> Tensor:
            return torch.randn(count, *shape, device=self._cosines.device)

        def texture() -> Tensor:
            return self.images(noise(channels, *self._cosines.shape), 1.5)

        def colour() -> Tensor:
            return 0.6 * noise(1, 1, 1) + 0.3 * noise(channels, 1, 1)

        images = 0.5 * texture()
        for _ in range(3):
            images = images.where(self.images(noise(1, *self._cosines.shape), 2) < 0.5, 0.4 * texture() + colour())
        return standardised(images) + 0.8 * colour()


def centred(maps: Tensor) -> Tensor:
    """Each channel of each map about its mean, unless that would leave nothing."""
    return maps - maps.mean((2, 3), keepdim=True) if maps[0, 0].numel() > 1 else maps


def contrast(maps: Tensor) -> Tensor:
    return (centred(maps).square().mean((1, 2, 3), keepdim=True) + 1e-20).sqrt()


def standardised(maps: Tensor) -> Tensor:
    return centred(maps) / contrast(maps)
