"""The ground truth of a run, and the part of it that each party is told."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation
from splitrange.data.dataset import Dataset, Images, PixelStatistics
from splitrange.data.partition import Shards, share_out, subset, training_subset
from splitrange.data.resize import resize
from splitrange.encryption.encoding import Encoding
from splitrange.models.halves import State, build_halves, outline, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.seeds import derive_seed, random_stream
from splitrange.settings.schema import ClientDefenceSettings
from splitrange.settings.section import Section
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.schedule import Schedule
from splitrange_orchestrator.victims import Victims
from splitrange_services.parties import Role
from splitrange_services.setups import (
    AggregatorSetup,
    AttackSetup,
    ClientSetup,
    CuriositySetup,
    KeyServiceSetup,
    SplitServerSetup,
)


@dataclass(frozen=True)
class GroundTruth:
    data: Dataset
    statistics: PixelStatistics
    shards: Shards
    spec: ModelSpec
    update_values: int
    victims: Victims | None

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        settings, counts, source = experiment.settings, experiment.counts, experiment.source
        train = resize(training_subset(source.train, settings), counts.size)
        test = resize(subset(source.test, counts.test_samples, random_stream(settings.seed, "test")), counts.size)
        shards = share_out(train, settings)
        spec = ModelSpec(
            **settings.model.model_dump(),
            channels=train.pixels.shape[-1],
            size=counts.size,
            classes=len(source.classes),
        )
        values = Encoding(outline(spec).client).values
        victims = None if settings.inversion.attack == "none" else Victims.of(settings, train, shards.honest)
        return cls(Dataset(train, test, source.classes), PixelStatistics.of(train), shards, spec, values, victims)


class Briefing(NamedTuple):
    setup: Section
    tensors: State


def brief(
    experiment: Experiment, truth: GroundTruth, schedule: Schedule, addresses: dict[str, str]
) -> dict[str, Briefing]:
    settings, spec, encryption = experiment.settings, truth.spec, experiment.settings.encryption
    client_defence = settings.defence.for_clients()
    with Compute.choose("cpu", "float32").seeded(derive_seed(settings.seed, "target")):
        halves = build_halves(spec)

    def client(shard: Images, seed: int, attack: AttackSetup | None = None) -> Briefing:
        setup = ClientSetup(
            spec=spec,
            train=settings.train,
            statistics=truth.statistics,
            augmentation=Augmentation.of(settings.data),
            samples=len(shard),
            attack=attack,
            defence=ClientDefenceSettings() if attack else client_defence,
            encryption=encryption,
            split_server=addresses.get(Role.SPLIT_SERVER),
            aggregator=addresses[Role.AGGREGATOR],
            seed=seed,
        )
        return Briefing(setup, {"pixels": torch.from_numpy(shard.pixels), "labels": torch.from_numpy(shard.labels)})

    curiosity, tensors = None, snapshot(halves.client)
    if truth.victims:
        tensors["average_image"] = torch.from_numpy(truth.victims.average_image).permute(2, 0, 1)
        curiosity = CuriositySetup(
            inversion=settings.inversion,
            defence=client_defence,
            statistics=truth.statistics,
            device=settings.train.device,
            seed=derive_seed(settings.seed, "aggregator"),
        )
    minimum, key_service = settings.clients.minimum, addresses.get(Role.KEY_SERVICE)
    aggregator = AggregatorSetup(
        spec=spec, minimum=minimum, encryption=encryption, key_service=key_service, curiosity=curiosity
    )
    briefings: dict[str, Briefing] = {Role.AGGREGATOR: Briefing(aggregator, tensors)}
    if spec.is_split:
        split_server = SplitServerSetup(
            spec=spec,
            train=settings.train,
            server=settings.server,
            defence=settings.defence.for_split_server(),
            sends_replies=settings.sends_replies,
            seed=derive_seed(settings.seed, "split server"),
        )
        briefings[Role.SPLIT_SERVER] = Briefing(split_server, snapshot(halves.server))
    if key_service:
        setup = KeyServiceSetup(values=truth.update_values, minimum=minimum, encryption=encryption)
        briefings[Role.KEY_SERVICE] = Briefing(setup, {})
    # Seeds follow the shard and not the id, so honest batches are the same with and without an attacker.
    for index, (name, shard) in enumerate(zip(schedule.honest, truth.shards.honest, strict=True)):
        briefings[name] = client(shard, derive_seed(settings.seed, "honest", index))
    if schedule.attacker:
        steps, auxiliary = len(schedule.attacked_rounds) * experiment.counts.steps, experiment.auxiliary
        attack = AttackSetup(options=settings.attack, steps=steps, auxiliary_images=len(auxiliary or ()))
        briefings[schedule.attacker] = client(truth.shards.attacker, derive_seed(settings.seed, "attacker"), attack)
        if auxiliary:
            briefings[schedule.attacker].tensors["auxiliary"] = torch.from_numpy(resize(auxiliary, spec.size).pixels)
    return briefings
