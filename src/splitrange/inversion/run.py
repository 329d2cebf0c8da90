"""One attacker's work on several observed updates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from splitrange.catalogue import INVERSION_ATTACK
from splitrange.inversion.attack import AggregatorKnowledge, InversionAttack
from splitrange.inversion.observation import Observation, read_adaptively, read_naively
from splitrange.settings.plugins import build
from splitrange.settings.schema import InversionSettings


def run_inversion(
    observations: Sequence[Observation],
    options: InversionSettings,
    knowledge: AggregatorKnowledge,
    adaptive: bool,
    seed: int,
    on_progress: Callable[[float], None],
) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of a `Reconstruction`. An average is attacked as one large batch.

    Where an update tells nothing, the best guess is the average image.
    """
    options = options.model_copy(update={"batch_size": options.batch_size * (observations[0].averaged or 1)})
    knowledge = replace(knowledge, batch_size=options.batch_size, frozen_batch_norm=options.frozen_batch_norm)
    evidence = [(read_adaptively if adaptive else read_naively)(it, knowledge.half) for it in observations]
    images = knowledge.average_image.repeat(len(evidence), options.batch_size, 1, 1, 1)
    labels, declined = torch.full(images.shape[:2], -1), torch.zeros(len(images), dtype=torch.bool)
    if telling := [index for index, it in enumerate(evidence) if it.tells_something]:
        attack: InversionAttack = build(
            INVERSION_ATTACK, options.attack, options, knowledge, adaptive=adaptive, seed=seed
        )
        found = attack.reconstruct([evidence[index] for index in telling], on_progress)
        # An attack that is made for single updates may answer an average with fewer images.
        places = torch.arange(options.batch_size) % found.images.shape[1]
        images[telling], labels[telling] = found.images[:, places], found.labels.cpu()[:, places]
        if found.declined is not None:
            declined[telling] = found.declined.cpu()
    return images, labels, declined
