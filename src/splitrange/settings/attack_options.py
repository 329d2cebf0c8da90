"""The `Options` of each built-in attack. They stand apart from it so that settings can be checked without torch."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from splitrange.settings.section import Limit, Section, Share, one_of


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("write the smaller bound first")
    return bounds


Interval = Annotated[tuple[Share, Share], AfterValidator(_ascending)]


class GeneratorOptions(Section):
    generator_width: int = Field(32, ge=2, le=1024)
    """Channels of a generator's first layers (256 in the paper)."""
    generator_inputs: int = Field(64, ge=1, le=4096)
    """Noise values that a generator takes, and as many again for the label (512 in the paper)."""
    step_all_generators: bool = False
    """As in the EMGAN authors' code, Adam steps every generator after every query. One that got no reply has a
    gradient of zero, and moves on by its momentum."""


class EmganOptions(GeneratorOptions):
    early_learner: bool = True
    """`emgan` trains its surrogate during the run. If false it takes as many steps afterwards, on frozen generators."""
    surrogate_start_round: int = Field(1, ge=1)
    """A delayed surrogate: it learns nothing before this round, while the generators do."""
    surrogate_drops: Limit = None
    """The surrogate of `emgan` follows only the first this many of `train.lr_drops`, or `all`."""
    generators: int = Field(10, ge=0, le=100)
    """Generators used in turn (MultiGAN). 1 switches the pool off; 0 sends only the real `attack.samples`."""
    mix: bool = True
    """ProperMix: add a share α of another image to generated ones."""
    mixing: Annotated[str, one_of(["proper", "mixup"])] = "proper"
    """How: `proper` adds and clips. Plain `mixup` takes 1 − α of the generated image, which keeps its label."""
    alpha_data_free: Interval = (0.6, 0.8)
    """The range of α without real samples."""
    alpha_with_data: Interval = (0.4, 0.6)
    """The range of α with real samples."""
    generator_lr: float = Field(3e-3, ge=0)
    """Adam's learning rate for the generators (2e-4 in the paper). 0 freezes them, but not the client half."""


class MatchingOptions(Section):
    matching_lr: float = Field(7e-4, gt=0)
    """Adam's learning rate for a surrogate that learns to give the server's replies: `emgan-plus`, `mimic`, `gm-me`."""


class EmganPlusOptions(EmganOptions, MatchingOptions):
    label_weight: float = Field(0.04, ge=0)
    """The weight of the labels' cross-entropy for the surrogate of `emgan-plus`, beside 1 − cosine of the replies."""
    decoys: float = Field(0.2, ge=0, le=0.5)
    """The least share of a batch that `emgan-plus` sends under a wrong label. Withheld replies raise it."""
    renew_at: Share = 0.65
    """`emgan-plus` starts new generators after this share of its steps, and at least 200. 1 is never."""


class MimicOptions(EmganPlusOptions):
    mimic_contrast: Share = 0.3
    """How much of the differences between its own classes' means a data-free `mimic` lets the server see."""
    mimic_naturalness: float = Field(3, ge=0)
    """With no reply, the weight of the client half's batch-norm statistics in the loss of `mimic`'s generators."""


class OfflineOptions(Section):
    offline_steps: int = Field(200, ge=1, le=1_000_000)
    """Steps that the silent thief takes after the run, and each baseline that has no key of its own for them."""
    offline_lr_share: float = Field(0.5, gt=0)
    """The learning rate at the start of those steps, as a share of the usual one. It falls to 0 along a cosine."""


class OnlineTrainMeOptions(OfflineOptions):
    train_me_steps: int = Field(200, ge=1, le=1_000_000)
    """Steps that the surrogate of `train-me-online` takes after the run (about 25,000 in the paper)."""


class CraftMeOptions(OfflineOptions):
    craft_batches: int = Field(20, ge=1)
    """`craft-me` learns from only this many of its last batches, and from at most 1 GiB."""
    craft_steps: int = Field(10, ge=1)
    """Steps that `craft-me` spends on each batch of noise."""
    craft_lr: float = Field(0.1, gt=0)
    """Adam's learning rate for the pixels of `craft-me`."""
    craft_noise: float = Field(1, gt=0)
    """The deviation of the noise that `craft-me` starts from, as a multiple of the training images'."""


class GanMeOptions(OfflineOptions, GeneratorOptions):
    gan_lr: float = Field(3e-3, ge=0)
    """Adam's learning rate for the one generator of `gan-me`."""


class GmMeOptions(MatchingOptions):
    gm_query_steps: int = Field(48, ge=1)
    """`gm-me` joins only the last rounds, enough for this many steps. More teach the server to ignore its images."""
    gm_offline_steps: int = Field(1000, ge=1, le=1_000_000)
    """Steps that the surrogate of `gm-me` takes after the run, on at most 1 GiB of its last replies."""


class SoftTrainMeOptions(OfflineOptions):
    soft_true_share: Share = 0.9
    """The true class's share of a soft label of `softtrain-me`."""


class KnockoffOptions(OfflineOptions, GeneratorOptions):
    knockoff_lr: float = Field(1e-3, gt=0)
    """Adam's highest learning rate for the surrogate of `knockoff`, which after each round takes
    `attack.offline_steps`, or four passes over its answers if that is more."""


class InvertingGradientsOptions(Section):
    iterations: int = Field(2000, ge=1, le=1_000_000)
    """Steps of `ig`'s search, for each attacker."""
    restarts: int = Field(1, ge=1, le=64)
    """Searches from different starts. The attacker keeps the one that ends lowest on its own objective."""
    naive_tv: float = Field(0.03, ge=0)
    """The weight of total variation for the naive attacker, beside 1 − cosine."""
    adaptive_tv: float = Field(0.2, ge=0)
    """The weight of total variation for the adaptive attacker, beside the logarithm of its misfit."""


class SpanOptions(Section):
    span_steps: int = Field(300, ge=1, le=1_000_000)
    """Steps in `span`'s first search for the image that gives a layer's input."""
    span_searches: int = Field(2, ge=1, le=16)
    """The most searches for one image. Each is twice as long as the last, and they end once the misfit is small or
    has stopped falling."""


class DecoderOptions(Section):
    proxy: str = Field("test", min_length=1)
    """The images that `decoder` learns from: `test` (the test images, the worst case), `shapes`, or another source."""
    decoder_steps: int = Field(1000, ge=1, le=1_000_000)
    """Steps of the decoder's training."""
    decoder_width: int = Field(32, ge=4, le=1024)
    """Channels of the decoder."""
    decoder_lr: float = Field(3e-3, gt=0)
    """Adam's highest learning rate for the decoder (1e-3 in the paper)."""
    decoder_search_steps: int = Field(60, ge=0, le=100_000)
    """Steps in which the adaptive attacker then moves the images until they give the activations that it saw."""

    def shortened(self) -> Self:
        steps = {key: math.ceil(getattr(self, key) / 5) for key in ("decoder_steps", "decoder_search_steps")}
        return self.model_copy(update=steps)
