"""The options of each built-in attack and defence."""

from typing import Annotated

from pydantic import AfterValidator, Field

from splitrange.settings.section import Section, Share


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("write the smaller bound first")
    return bounds


Interval = Annotated[tuple[Share, Share], AfterValidator(_ascending)]


class EmganOptions(Section):
    early_learner: bool = True
    """Train the surrogate during the run. If false it takes as many steps after the run, on the frozen generators."""
    generators: int = Field(10, ge=0, le=100)
    """Generators used in turn (MultiGAN). 1 switches the pool off; 0 sends only the real `attack.samples`."""
    mix: bool = True
    """ProperMix: add a share α of another image to generated ones."""
    alpha_data_free: Interval = (0.6, 0.8)
    """The range of α without real samples."""
    alpha_with_data: Interval = (0.4, 0.6)
    """The range of α with real samples."""
    use_replies: bool = True
    """If false the attacker throws every reply away: a control that should steal nothing."""
    generator_width: int = Field(32, ge=2, le=1024)
    """Channels of a generator's first layers (256 in the paper)."""
    generator_inputs: int = Field(64, ge=1, le=4096)
    """Noise values that a generator takes, and as many again for the label (512 in the paper)."""
    generator_lr: float = Field(3e-3, ge=0)
    """Adam's learning rate for the generators (2e-4 in the paper). 0 freezes them, but not the client half."""


class LossDispatchOptions(Section):
    beta: float = Field(0.5, ge=0)
    """`loss-dispatch` withholds a reply whose loss is below this share of the previous step's mean loss."""


class ClientDefenceOptions(Section):
    soteria_share: Share = 0.5
    """`soteria` zeroes the last linear layer's weight gradient for this share of the features that enter it."""
    soteria_exact_batch: int = Field(4, ge=0)
    """Up to this batch size `soteria` ranks features exactly, a backward pass each. Larger batches get an estimate."""
    outpost_pruned: Share = 0.8
    """`outpost` zeroes this share of each tensor's gradient: the smallest entries."""
    outpost_noised: Share = 0.4
    """`outpost` adds noise to this share of each tensor's gradient: the entries with the most Fisher information."""
    outpost_scale: float = Field(0.8, ge=0)
    """The deviation of `outpost`'s noise, as a multiple of the variance of the tensor's weights."""
    outpost_decay: float = Field(0.125, ge=0)
    """`outpost` acts on step i of a round, counted from 0, with probability 1 / (1 + this × i)."""
    noise_deviation: float = Field(0.01, ge=0)
    """`noise` adds Gaussian noise of this deviation to every entry of every step's gradient."""
    dp_clip: float = Field(0.1, gt=0)
    """`dp` scales a client's update down to at most this Euclidean norm."""
    dp_noise: float = Field(1.0, gt=0, le=1000)
    """The deviation of the noise that `dp` then adds to every entry, as a multiple of `defence.dp_clip`."""
    dp_delta: float = Field(1e-5, ge=1e-15, lt=1)
    """The δ at which `dp` states its ε. Keep it well below 1 / `clients.count`."""


class InvertingGradientsOptions(Section):
    iterations: int = Field(2000, ge=1, le=1_000_000)
    """Steps of `ig`'s search, for each attacker."""
    restarts: int = Field(1, ge=1, le=64)
    """Searches from different starts. The attacker keeps the one that ends lowest on its own objective."""
    naive_tv: float = Field(0.03, ge=0)
    """The weight of total variation for the naive attacker, beside 1 − cosine."""
    adaptive_tv: float = Field(0.2, ge=0)
    """The weight of total variation for the adaptive attacker, beside the logarithm of its misfit."""
