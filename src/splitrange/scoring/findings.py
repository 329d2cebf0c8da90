"""What the analyses and the transfer attacks find. Reading it needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Transfer:
    """Of the `images` that the target had right, the share that it gets wrong after each kind of change."""

    images: int
    epsilon: float
    noise: float
    fgsm: float
    pgd: float
    white_box_fgsm: float
    white_box_pgd: float


@dataclass(frozen=True)
class Drift:
    """Of the entries of the reply to one fixed query. `cosine` is with the previous round's reply."""

    mean: float
    deviation: float
    cosine: float | None


@dataclass(frozen=True)
class Spread:
    """`within_class` is a share of the variance at the cut.

    The distances are of last-layer features, from the centre of the real images of the image's own class and of the
    nearest other one, as multiples of the real images' own-class distance.
    """

    within_class: float
    own_class_distance: float
    other_class_distance: float


@dataclass(frozen=True)
class Mixture:
    """The target's mean confidence in a generated image's label, with `alpha` times another image mixed in."""

    alpha: float
    proper_mix: float
    mixup: float | None


@dataclass(frozen=True)
class Analyses:
    real: Spread
    generated: Spread
    mixtures: list[Mixture]
