"""The part of the ground truth that each party is told."""

from typing import NamedTuple

import torch

from splitrange.data.batches import Augmentation
from splitrange.data.dataset import Images
from splitrange.data.resize import resize
from splitrange.models.halves import snapshot
from splitrange.seeds import derive_seed
from splitrange.settings.section import Section
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.experiment.target import starting_target
from splitrange_services.parties import Role
from splitrange_services.setups import (
    PUBLIC,
    AggregatorSetup,
    AttackSetup,
    ClientSetup,
    KeyServiceSetup,
    ServerAttackSetup,
    SplitServerSetup,
)
from splitrange_services.transport.tensors import Tensors

_MOST_RESIDENT_CLIENTS = 16


class PartySetup(NamedTuple):
    setup: Section
    tensors: Tensors


def _can_clients_stay_resident(experiment: Experiment, truth: GroundTruth) -> bool:
    """If they are few, and all in memory together anyway, in each round."""
    return truth.spec.is_split and experiment.counts.clients <= min(experiment.counts.per_round, _MOST_RESIDENT_CLIENTS)


def build_setups(
    experiment: Experiment, truth: GroundTruth, schedule: Schedule, addresses: dict[str, str]
) -> dict[str, PartySetup]:
    settings, spec, encryption = experiment.settings, truth.spec, experiment.settings.encryption
    halves = starting_target(experiment, truth)

    def client(shard: Images, seed: int, attack: AttackSetup | None = None, more: Tensors | None = None) -> PartySetup:
        setup = ClientSetup(
            spec=spec,
            train=truth.train,
            statistics=truth.statistics,
            augmentation=Augmentation.of(settings.data),
            samples=len(shard),
            attack=attack,
            defence=truth.defence,
            encryption=encryption,
            split_server=addresses.get(Role.SPLIT_SERVER),
            answer=settings.server.answer,
            aggregator=addresses[Role.AGGREGATOR],
            resident=_can_clients_stay_resident(experiment, truth),
            seed=seed,
        )
        return PartySetup(setup, {"pixels": shard, "labels": torch.from_numpy(shard.labels), **(more or {})})

    def server_attack(attack: str, stream: str) -> ServerAttackSetup:
        return ServerAttackSetup(
            inversion=settings.inversion.running(attack),
            defence=truth.defence,
            statistics=truth.statistics,
            device=settings.train.device,
            seed=derive_seed(settings.seed, stream),
        )

    tensors, decoder = snapshot(halves.client), settings.activation_attack
    if truth.victims and settings.attacks_updates:
        tensors["average_image"] = torch.from_numpy(truth.victims.average_image).permute(2, 0, 1)
    minimum, key_service = settings.clients.minimum, addresses.get(Role.KEY_SERVICE)
    aggregator = AggregatorSetup(
        spec=spec,
        defence=truth.defence,
        minimum=minimum,
        keeps_first_average=bool(decoder) and not settings.is_inference,
        encryption=encryption,
        key_service=key_service,
        server_attack=server_attack(settings.inversion.attack, "aggregator") if settings.attacks_updates else None,
    )
    setups: dict[str, PartySetup] = {Role.AGGREGATOR: PartySetup(aggregator, tensors)}
    if spec.is_split:
        split_server = SplitServerSetup(
            spec=spec,
            train=truth.train,
            server=settings.server,
            defence=settings.defence.for_split_server(),
            sends_replies=settings.sends_replies,
            seed=derive_seed(settings.seed, "split server"),
            server_attack=server_attack(decoder, "decoder") if decoder else None,
        )
        setups[Role.SPLIT_SERVER] = PartySetup(split_server, snapshot(halves.server))
    if key_service:
        setup = KeyServiceSetup(values=truth.update_values, minimum=minimum, encryption=encryption)
        setups[Role.KEY_SERVICE] = PartySetup(setup, {})
    # Seeds follow the shard and not the id, so honest batches are the same with and without an attacker.
    for index, (name, shard) in enumerate(zip(schedule.honest, truth.shards.honest, strict=True)):
        setups[name] = client(shard, derive_seed(settings.seed, "honest", index))
    if schedule.attacker:
        steps, auxiliary = sum(schedule.plan(it).steps for it in schedule.attacked_rounds), experiment.auxiliary
        public = {name: it for name in halves.server.state_dict() if (it := truth.public_weights.get(name)) is not None}
        attack = AttackSetup(
            options=settings.attack, steps=steps, auxiliary_images=len(auxiliary or ()), public_weights=tuple(public)
        )
        more = {PUBLIC + name: it for name, it in public.items()} | (
            {"auxiliary": resize(auxiliary, spec.size)} if auxiliary else {}
        )
        seed = derive_seed(settings.seed, "attacker")
        setups[schedule.attacker] = client(truth.shards.attacker, seed, attack, more)
    return setups
