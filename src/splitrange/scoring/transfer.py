"""Adversarial images made on the surrogate, and tried on the target."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.scoring.evaluator import Evaluator
from splitrange.scoring.findings import Transfer
from splitrange.settings.schema import TransferSettings

# PGD's steps together can cross the allowed range a little more than once (Madry et al., 2018).
_PATH_OVER_EPSILON = 2.5


def try_transfer(
    evaluator: Evaluator, thiefs_half: nn.Module, settings: TransferSettings, seed: int
) -> Transfer | None:
    """On the models last evaluated. `None` if the target has no image right.

    The images are made behind the `thiefs_half`, since a defence that only hides the gradient stops no attacker.
    """
    target = nn.Sequential(evaluator.client, evaluator.target)
    sources = [nn.Sequential(thiefs_half, head) for head in (evaluator.surrogate, evaluator.target)]
    epsilon, random = settings.epsilon, torch.Generator().manual_seed(seed)
    darkest, brightest = (evaluator.standardiser.to_inputs(torch.tensor(level)) for level in (0, 255))
    fooled, tried = torch.zeros(5), 0
    for images, labels in evaluator.test_batches(settings.images):
        with torch.no_grad():
            is_right = target(images).argmax(1) == labels
        images, labels = images[is_right], labels[is_right]
        if not len(labels):
            continue
        bounds = (images - epsilon).maximum(darkest), (images + epsilon).minimum(brightest)
        signs = torch.randint(2, images.shape, generator=random).to(images) * 2 - 1
        changed = [(images + epsilon * signs).clamp(*bounds)]
        for model in sources:
            changed.append(climb(model, images, labels, bounds, epsilon, steps=1))
            stride = epsilon * min(1, _PATH_OVER_EPSILON / settings.steps)
            changed.append(climb(model, images, labels, bounds, stride, settings.steps))
        with torch.no_grad():
            fooled += torch.stack([(target(it).argmax(1) != labels).sum() for it in changed]).cpu()
        tried += len(labels)
    return Transfer(tried, epsilon, *(count / tried for count in fooled.tolist())) if tried else None


def climb(
    model: nn.Module, images: Tensor, labels: Tensor, bounds: tuple[Tensor, Tensor], stride: float, steps: int
) -> Tensor:
    """Up the model's loss, along the gradient's sign. One step is FGSM."""
    for _ in range(steps):
        images = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(cross_entropy(model(images), labels, reduction="sum"), images)
        images = (images.detach() + stride * gradient.sign()).clamp(*bounds)
    return images
