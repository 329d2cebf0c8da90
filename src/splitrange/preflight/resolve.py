"""What `auto` comes to, once the data and the model are known."""

from splitrange.catalogue import MODELS, OPTIMISERS, installed_backends
from splitrange.data.dataset import Dataset
from splitrange.models.spec import ModelSpec
from splitrange.preflight.counts import Counts
from splitrange.preflight.model_info import ModelInfo
from splitrange.settings.loading import Values, with_values
from splitrange.settings.schema import MAX_CLIENTS, Settings

# The usual rates would undo a model's training in a few steps.
_FINE_TUNING = 20


def with_partition(settings: Settings, data: Dataset) -> Settings:
    partition = settings.data.partition
    if partition == "auto":
        partition = "natural" if data.sites else "iid"
    is_by_site = partition == "natural" and 0 < len(data.sites) <= MAX_CLIENTS
    count = len(data.sites) if is_by_site else settings.clients.count
    return with_values(settings, {"data.partition": partition, "clients.count": count})


def with_inference_rounds(settings: Settings, model_info: ModelInfo) -> Settings:
    """In inference mode a trained model is never trained further, and each round of queries has at least a step."""
    if not settings.is_inference:
        return settings
    training, rounds = settings.training_rounds, settings.rounds - settings.training_rounds
    rounds = min(rounds, (settings.attack.queries or 0) // settings.train.batch_size or rounds)
    return with_values(
        settings, {"rounds": training * (not model_info.is_trained) + rounds, "train.frozen_rounds": rounds}
    )


def spec_of(settings: Settings, model_info: ModelInfo, data: Dataset, size: int) -> ModelSpec:
    model = settings.model
    return ModelSpec(
        name=model.name,
        width=(model.width or MODELS[model.name].width) if model.name in MODELS else 0,
        cut=model_info.place,
        dropout=model.dropout,
        init=model.init,
        channels=settings.data.channels or model_info.channels or data.train.shape[-1],
        size=size,
        classes=len(data.classes),
        channels_last=model_info.channels_last,
        outputs=model_info.outputs,
    )


def usual_lr_factor(optimiser: str, lr: float, *, is_behind: bool) -> float:
    """At a trained target's gentle rate an untrained surrogate would learn little, and flatter every defence."""
    return max(1, round(OPTIMISERS[optimiser] / lr, 6)) if is_behind else 1


def resolved(
    settings: Settings, counts: Counts, model_info: ModelInfo, spec: ModelSpec, public_weights: str | None
) -> Settings:
    backend, train, attack = settings.encryption.backend, settings.train, settings.attack
    lr = train.lr or OPTIMISERS[train.optimiser] / (_FINE_TUNING if model_info.is_trained else 1)
    catching_up = usual_lr_factor(train.optimiser, lr, is_behind=model_info.is_trained and not public_weights)
    values: Values = {
        "data.train_samples": counts.train_samples,
        "data.test_samples": counts.test_samples,
        "data.size": counts.size,
        "data.channels": spec.channels,
        "model.width": spec.width or settings.model.width,
        "model.cut": model_info.cut,
        "clients.per_round": counts.per_round,
        "clients.samples": counts.samples_each if settings.data.partition == "iid" else settings.clients.samples,
        "train.steps_per_round": counts.steps,
        "train.lr": lr,
        "attack.start_round": counts.start_round,
        "attack.weights": (public_weights or "none") if attack.weights == "auto" else attack.weights,
        "attack.lr_factor": attack.lr_factor or catching_up,
        "encryption.backend": installed_backends()[0] if backend == "auto" else backend,
    }
    for key, stated in zip(("mean", "deviation"), model_info.statistics or ("measured", "measured"), strict=True):
        if getattr(settings.data, key) == "auto":
            values[f"data.{key}"] = stated
    return with_values(settings, values)
