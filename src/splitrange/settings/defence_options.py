"""The `Options` of each built-in defence. They stand apart from it so that settings can be checked without torch."""

from pydantic import Field

from splitrange.settings.section import Section, Share


class LossDispatchOptions(Section):
    beta: float = Field(0.5, ge=0)
    """`loss-dispatch` withholds a reply whose loss is below this share of the previous step's mean loss."""


class PeerCheckOptions(Section):
    peer_limit: float = Field(2, gt=1)
    """`peer-check` shuts out a client whose classes differ from its peers' this many times as much as is usual."""


class LocalHeadOptions(Section):
    head_smoothing: Share = 0.1
    """The label smoothing with which `local-heads` trains a client half."""


class L1Options(Section):
    l1_weight: float = Field(1e-4, ge=0)
    """`l1` adds this times the sum of the client half's absolute weights to the loss (5e-5 to 2e-4 in the paper)."""


class SoteriaOptions(Section):
    soteria_share: Share = 0.5
    """`soteria` zeroes the last linear layer's weight gradient for this share of the features that enter it."""
    soteria_exact_batch: int = Field(4, ge=0)
    """Up to this batch size `soteria` ranks features exactly, a backward pass each. Larger batches get an estimate."""


class OutpostOptions(Section):
    outpost_pruned: Share = 0.8
    """`outpost` zeroes this share of each tensor's gradient: the smallest entries."""
    outpost_noised: Share = 0.4
    """`outpost` adds noise to this share of each tensor's gradient: the entries with the most Fisher information."""
    outpost_scale: float = Field(0.8, ge=0)
    """The deviation of `outpost`'s noise, as a multiple of the variance of the tensor's weights."""
    outpost_decay: float = Field(0.125, ge=0)
    """`outpost` acts on step i of a round, counted from 0, with probability 1 / (1 + this × i)."""


class NoiseOptions(Section):
    noise_deviation: float = Field(0.01, ge=0)
    """`noise` adds Gaussian noise of this deviation to every entry of every step's gradient."""


class PrivacyOptions(Section):
    dp_clip: float = Field(0.1, gt=0)
    """`dp` scales a client's update down to at most this Euclidean norm."""
    dp_noise: float = Field(1.0, gt=0, le=1000)
    """The deviation of the noise that `dp` then adds to every entry, as a multiple of `defence.dp_clip`."""
    dp_delta: float = Field(1e-5, ge=1e-15, lt=1)
    """The δ at which `dp` states its ε. Keep it well below 1 / `clients.count`."""


class NoPeekOptions(Section):
    nopeek_weight: float = Field(1, ge=0)
    """`nopeek` adds this times the distance correlation between a batch's images and activations to the loss."""


class ActivationNoiseOptions(Section):
    activation_clip: float = Field(1, ge=1e-6, le=1e4)
    """`activation-noise` scales each sample's activation down to at most this root mean square."""
    activation_noise: float = Field(0.5, ge=0, le=100)
    """The deviation of the noise that it then adds to every value, as a multiple of `defence.activation_clip`."""


class QuantiseOptions(Section):
    quantise_bits: int = Field(2, ge=1, le=8)
    """The bits in which `quantise` sends each value of an activation."""


class BottleneckOptions(Section):
    bottleneck_bits: int = Field(16, ge=1, le=4096)
    """The bits that `bottleneck` sends for a sample."""
    bottleneck_pull: Share = 1
    """How strongly a code is drawn to its class's code word. At 1 it is always a word; at 0 it is a free code."""
    bottleneck_fit_steps: int = Field(400, ge=1, le=1_000_000)
    """Steps of distillation in which `bottleneck` is fitted into a model that is trained already."""
