"""All that the orchestrator knows of a run, and no other party."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from splitrange.data.dataset import Dataset, Images, PixelStatistics
from splitrange.data.partition import Shards, share_out
from splitrange.data.resize import resize
from splitrange.defences.activation import defended_meta_half
from splitrange.encryption.encoding import Encoding
from splitrange.models.halves import State
from splitrange.models.spec import ModelSpec
from splitrange.seeds import derive_seed
from splitrange.settings.data_settings import DataSettings
from splitrange.settings.schema import ClientDefenceSettings, TrainSettings
from splitrange_orchestrator.experiment.prepare import Experiment, chosen_images
from splitrange_orchestrator.experiment.victims import Victims


@dataclass(frozen=True)
class GroundTruth:
    """`train` has the class weights as numbers."""

    data: Dataset
    statistics: PixelStatistics
    shards: Shards
    spec: ModelSpec
    train: TrainSettings
    update_values: int
    victims: Victims | None
    public_weights: State
    defence: ClientDefenceSettings
    scoring_seed: int
    #: The weights of defences that were fitted into a trained model.
    fitted_defences: State = field(default_factory=dict)

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        settings, spec, chosen = experiment.settings, experiment.spec, chosen_images(experiment)
        data = replace(chosen, train=resize(chosen.train, spec.size), test=resize(chosen.test, spec.size))
        shards, defence = share_out(data.train, settings), settings.defence.for_clients()
        return cls(
            data,
            _statistics(settings.data, data.train),
            shards,
            spec,
            _with_class_weights(settings.train, np.bincount(data.train.labels, minlength=spec.classes)),
            Encoding(defended_meta_half(spec, defence)).values,
            None if settings.inversion.attack == "none" else Victims.of(settings, data.train, shards.honest),
            experiment.public_weights,
            defence,
            derive_seed(settings.seed, "scoring"),
        )


def _statistics(data: DataSettings, images: Images) -> PixelStatistics:
    given = {
        key: values * (images.shape[-1] // len(values))
        for key, values in (("mean", data.mean), ("deviation", data.deviation))
        if not isinstance(values, str)
    }
    return PixelStatistics(**(given if len(given) == 2 else PixelStatistics.of(images).model_dump() | given))


def _with_class_weights(train: TrainSettings, counts: np.ndarray) -> TrainSettings:
    if train.class_weights != "balanced":
        return train
    return train.model_copy(update={"class_weights": tuple((counts.mean() / counts.clip(min=1)).tolist())})
