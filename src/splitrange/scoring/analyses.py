"""The EMGAN paper's analyses: how replies drift, and how generated images compare with real ones."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, one_hot

from splitrange.data.batches import Batch
from splitrange.extraction.mixer import Mixup, ProperMix
from splitrange.scoring.evaluator import Evaluator
from splitrange.scoring.findings import Analyses, Drift, Mixture, Spread

_FIXED_QUERY, _REAL_IMAGES, _REAL_PIXELS = 64, 512, 2**22
_MIXED_SHARES = (0, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.5)


class DriftMonitor:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._previous: Tensor | None = None

    def look(self) -> Drift:
        """At the models last evaluated."""
        images, labels = next(self._evaluator.test_batches(_FIXED_QUERY))
        with torch.no_grad():
            activation = self._evaluator.client(images)
        loss = cross_entropy(self._evaluator.target(activation.requires_grad_()), labels)
        reply = torch.autograd.grad(loss, activation)[0].flatten().nan_to_num().double()
        previous, self._previous = self._previous, reply
        cosine = None if previous is None else float(cosine_similarity(reply, previous, dim=0, eps=1e-30))
        return Drift(float(reply.mean()), float(reply.std()), cosine)


@torch.no_grad()
def analyse(evaluator: Evaluator, preview: Tensor) -> Analyses | None:
    """`preview` is (rows, classes, channels, size, size). `None` without real images of two of those classes,
    or without a linear layer to take features from.
    """
    rows, classes = preview.shape[:2]
    generated = Batch(
        evaluator.compute.move(preview.flatten(0, 1)), evaluator.compute.move(torch.arange(classes).repeat(rows))
    )
    count = min(_REAL_IMAGES, _REAL_PIXELS // evaluator.size**2)
    real = Batch(*map(torch.cat, zip(*evaluator.test_batches(count), strict=True)))
    shared = real.labels[real.labels < classes].unique()
    if len(shared) < 2 or not any(isinstance(layer, nn.Linear) for layer in evaluator.target.modules()):
        return None

    def seen(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        is_shared = torch.isin(batch.labels, shared)
        activations, features, _ = _through(evaluator, batch.images[is_shared])
        return activations, features, torch.searchsorted(shared, batch.labels[is_shared])

    seen_real = _, real_features, real_labels = seen(real)
    centres = _class_means(real_features, real_labels)
    unit = (real_features - centres[real_labels]).norm(dim=1).mean().clamp(min=1e-12)

    def spread(activations: Tensor, features: Tensor, labels: Tensor) -> Spread:
        within = (activations - _class_means(activations, labels)[labels]).square().sum()
        distances, is_own = torch.cdist(features, centres) / unit, one_hot(labels, len(centres)).bool()
        return Spread(
            float(within / (activations - activations.mean(0)).square().sum().clamp(min=1e-12)),
            float(distances[is_own].mean()),
            float(distances.masked_fill(is_own, torch.inf).amin(1).mean()),
        )

    return Analyses(spread(*seen_real), spread(*seen(generated)), _mixtures(evaluator, generated))


def _mixtures(evaluator: Evaluator, generated: Batch) -> list[Mixture]:
    images, labels = generated
    others = images[torch.randperm(len(images), generator=torch.Generator().manual_seed(0))]

    def confidence(mixed: Tensor) -> float:
        return float(_through(evaluator, mixed)[2].softmax(1).gather(1, labels[:, None]).mean())

    return [
        Mixture(
            alpha,
            confidence(ProperMix.mixed(images, others, alpha)),
            confidence(Mixup.mixed(images, others, alpha)) if alpha <= 1 else None,
        )
        for alpha in _MIXED_SHARES
    ]


def _through(evaluator: Evaluator, images: Tensor) -> tuple[Tensor, ...]:
    """The activations, what enters the target's last linear layer, and its logits."""
    activations, features, logits = [], [], []
    classifier = [layer for layer in evaluator.target.modules() if isinstance(layer, nn.Linear)][-1]
    with classifier.register_forward_pre_hook(lambda layer, inputs: features.append(inputs[0].flatten(1))):
        for batch in images.split(evaluator.batch_size):
            activations.append(evaluator.client(batch))
            logits.append(evaluator.target(activations[-1]))
    # Before batch norm has its statistics, a deep model's values can be so large that their squares overflow.
    return tuple(torch.cat(it).flatten(1).nan_to_num().double() for it in (activations, features, logits))


def _class_means(rows: Tensor, labels: Tensor) -> Tensor:
    members = one_hot(labels).T.to(rows)
    return members @ rows / members.sum(1, keepdim=True)
