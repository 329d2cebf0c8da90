"""The ground truth of a run, and the part of it that each party is told."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation
from splitrange.data.dataset import Dataset, Images, PixelStatistics
from splitrange.data.partition import Shards, share_out, subset
from splitrange.data.resize import resize
from splitrange.encryption.encoding import Encoding
from splitrange.models.halves import State, build_halves, outline, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.seeds import derive_seed, random_stream
from splitrange.settings.section import Section
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.schedule import Schedule
from splitrange_services.parties import Role
from splitrange_services.setups import AggregatorSetup, ClientSetup, KeyServiceSetup, SplitServerSetup


@dataclass(frozen=True)
class GroundTruth:
    data: Dataset
    statistics: PixelStatistics
    shards: Shards
    spec: ModelSpec
    update_values: int

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        settings, counts, source = experiment.settings, experiment.counts, experiment.source
        train = resize(subset(source.train, counts.train_samples, random_stream(settings.seed, "train")), counts.size)
        test = resize(subset(source.test, counts.test_samples, random_stream(settings.seed, "test")), counts.size)
        random = random_stream(settings.seed, "shards")
        shards = share_out(train, settings.clients.count, counts.samples_each, settings.attack.samples, random)
        spec = ModelSpec(
            **settings.model.model_dump(),
            channels=train.pixels.shape[-1],
            size=counts.size,
            classes=len(source.classes),
        )
        values = Encoding(outline(spec).client).values
        return cls(Dataset(train, test, source.classes), PixelStatistics.of(train), shards, spec, values)


class Briefing(NamedTuple):
    setup: Section
    tensors: State


def brief(
    experiment: Experiment, truth: GroundTruth, schedule: Schedule, addresses: dict[str, str]
) -> dict[str, Briefing]:
    settings, spec, backend = experiment.settings, truth.spec, experiment.backend
    with Compute.choose("cpu", "float32").seeded(derive_seed(settings.seed, "target")):
        halves = build_halves(spec)

    def client(shard: Images, seed: int, *, attacks: bool) -> Briefing:
        setup = ClientSetup(
            spec=spec,
            train=settings.train,
            statistics=truth.statistics,
            augmentation=Augmentation(crop=settings.data.crop, flip=settings.data.flip, rotate=settings.data.rotate),
            samples=len(shard),
            attack=settings.attack if attacks else None,
            backend=backend,
            split_server=addresses[Role.SPLIT_SERVER],
            aggregator=addresses[Role.AGGREGATOR],
            seed=seed,
        )
        return Briefing(setup, {"pixels": torch.from_numpy(shard.pixels), "labels": torch.from_numpy(shard.labels)})

    split_server = SplitServerSetup(
        spec=spec,
        train=settings.train,
        server=settings.server,
        defence=settings.defence,
        seed=derive_seed(settings.seed, "split server"),
    )
    minimum = settings.clients.minimum
    key_service = addresses[Role.KEY_SERVICE] if backend else None
    aggregator = AggregatorSetup(spec=spec, minimum=minimum, backend=backend, key_service=key_service)
    briefings: dict[str, Briefing] = {
        Role.SPLIT_SERVER: Briefing(split_server, snapshot(halves.server)),
        Role.AGGREGATOR: Briefing(aggregator, snapshot(halves.client)),
    }
    if backend:
        setup = KeyServiceSetup(values=truth.update_values, minimum=minimum, backend=backend)
        briefings[Role.KEY_SERVICE] = Briefing(setup, {})
    # Seeds follow the shard and not the id, so honest batches are the same with and without an attacker.
    for index, (name, shard) in enumerate(zip(schedule.honest, truth.shards.honest, strict=True)):
        briefings[name] = client(shard, derive_seed(settings.seed, "honest", index), attacks=False)
    if schedule.attacker:
        seed = derive_seed(settings.seed, "attacker")
        briefings[schedule.attacker] = client(truth.shards.attacker, seed, attacks=True)
    return briefings
