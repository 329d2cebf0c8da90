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
