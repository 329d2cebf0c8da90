"""What every attack and defence must do, tried in tiny runs on real services."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

import torch

from splitrange.catalogue import ATTACK, INVERSION_ATTACK, MODELS, REPLY_DEFENCE, Kind
from splitrange.compute import Compute
from splitrange.errors import RunError, UnsavableError
from splitrange.models.halves import State, activation_shape, build_halves, snapshot
from splitrange.settings.plugins import blaming_plugins, build, needs_of
from splitrange.training.schedules import SyncTrainer
from splitrange.training.server import ServerConfig
from splitrange_orchestrator.evaluation.probes import run_probes
from splitrange_orchestrator.evaluation.referee import Referee
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment, prepare
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.round import train_and_average
from splitrange_orchestrator.federation.setups import PartySetup, build_setups
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.results.folder import new_run_id
from splitrange_services.parties import Role, client_names

PARTIES = [str(Role.SPLIT_SERVER), str(Role.AGGREGATOR), *client_names(4)]

_TINY = {
    "rounds": 2,
    "model.width": 4,
    "data.train_samples": 200,
    "data.test_samples": 20,
    "data.size": 12,
    "clients.count": 3,
    "train.batch_size": 8,
    "train.steps_per_round": 2,
    "attack.name": "none",
    "attack.start_round": 1,
    "attack.generators": 2,
    "attack.generator_width": 4,
    "attack.offline_steps": 4,
    "attack.gm_offline_steps": 2,
    "attack.train_me_steps": 4,
    "inversion.images": 2,
    "inversion.iterations": 2,
    "inversion.span_steps": 2,
    "inversion.decoder_steps": 2,
    "inversion.decoder_search_steps": 2,
    "encryption.fraction": 0,
    "deadline_seconds": 600,
}


class Finding(NamedTuple):
    promise: str
    breach: str | None
    note: str | None = None


class Contract:
    """Raises `InputError` at once if the class cannot be loaded, or its settings are wrong."""

    def __init__(self, kind: Kind, name: str, assignments: Sequence[str] = ()) -> None:
        self._kind, self._needs = kind, needs_of(kind, name)
        self.is_unrepeatable = self._needs.secret_noise
        self._assignments = [f"{kind.key}={name}", *assignments]
        self._usual = self._experiment("mlp" if kind is INVERSION_ATTACK else "vgg11", {})

    async def findings(self, endpoints: Endpoints) -> AsyncIterator[Finding]:
        promises: dict[str, Callable[[Endpoints], Awaitable[str | None]]] = {"It completes a run.": self._completes}
        if not self.is_unrepeatable:
            promises["One seed gives one result, whether or not the referee looks between rounds."] = self._repeats
        if not self.is_unrepeatable and self._kind is not INVERSION_ATTACK:
            promises["A run that is resumed ends as one that never stopped."] = self._resumes
        if self._kind is not INVERSION_ATTACK:
            promises["It copes with another model, an odd batch size and withheld replies."] = self._copes
        if self._kind is REPLY_DEFENCE:
            promises["The order in which a step's batches arrive changes nothing."] = self._ignores_order
        for promise, keep in promises.items():
            try:
                with blaming_plugins():
                    note = await keep(endpoints)
            except RunError as error:
                yield Finding(promise, str(error))
                if keep == self._completes:
                    return
            else:
                yield Finding(promise, None, note)

    def _experiment(self, model: str, changes: dict[str, object]) -> Experiment:
        needs, entry = self._needs, MODELS[model]
        cut = entry.layers - 1 if needs.linear_server_half or needs.linear_client_layer else entry.cut
        values = _TINY | {"model.name": model, "model.cut": cut, "attack.samples": 10 * needs.real_samples} | changes
        if needs.answers:  # after a round of training
            values |= {"mode": "inference", "rounds": 3, "train.frozen_rounds": 2, "inversion.attack": "none"}
        return prepare("demo", [*(f"{key}={value}" for key, value in values.items()), *self._assignments])

    async def _completes(self, endpoints: Endpoints) -> None:
        self._first = await self._run(self._usual, endpoints)

    async def _repeats(self, endpoints: Endpoints) -> None:
        _require_same(self._first, await self._run(self._usual, endpoints, is_watched=True), "in a second run")

    async def _resumes(self, endpoints: Endpoints) -> str | None:
        try:
            _require_same(self._first, await self._run(self._usual, endpoints, is_resumed=True), "after a checkpoint")
        except UnsavableError as error:
            return f"It takes no checkpoints, and so starts again from round 0: {error}."
        return None

    async def _copes(self, endpoints: Endpoints) -> None:
        changes = {"train.batch_size": 5, "defence.reply": "loss-dispatch", "defence.beta": 1000}
        await self._run(self._experiment("mlp", changes), endpoints)

    async def _ignores_order(self, endpoints: Endpoints) -> None:
        forwards = await asyncio.to_thread(self._answer_in, client_names(4))
        _require_same(forwards, await asyncio.to_thread(self._answer_in, client_names(4)[::-1]), "in another order")

    async def _run(
        self, experiment: Experiment, endpoints: Endpoints, *, is_watched: bool = False, is_resumed: bool = False
    ) -> State:
        settings, truth, schedule = experiment.settings, GroundTruth.of(experiment), Schedule(experiment)
        endpoints = replace(endpoints, addresses={name: endpoints.addresses[name] for name in schedule.parties})
        async with aclosing(Federation(new_run_id("check"), endpoints, settings.deadline_seconds)) as federation:
            await federation.configure(setups := build_setups(experiment, truth, schedule, endpoints.addresses))
            referee = Referee(federation, truth, schedule.attacker, settings.train.device)
            for number in range(1, settings.rounds + 1):
                await train_and_average(schedule.plan(number), federation)
                if is_watched:
                    await referee.evaluate(number)
                    await referee.preview(number)
                if is_resumed:
                    await start_again(federation, setups)
            await federation.finish(schedule.clients, schedule.plan(settings.rounds))
            final = await referee.evaluate(settings.rounds)
            if self._kind is ATTACK and final.surrogate is None:
                raise RunError("it has no surrogate after the last round")
            outcome = {
                f"the {name}'s {key}": it for name, state in final.whole_models().items() for key, it in state.items()
            }
            if truth.victims:
                inversion, _ = await run_probes(
                    experiment, truth, schedule, federation, final.client_half, lambda stage: None, lambda share: None
                )
                outcome["the PSNR"] = torch.tensor(inversion.psnr)
            return outcome

    def _answer_in(self, order: list[str]) -> State:
        """Timing decides the order at a service, so this one promise is tried without it."""
        settings, spec = self._usual.settings, GroundTruth.of(self._usual).spec
        compute, options, size = Compute.choose("cpu", "float32"), settings.defence.for_split_server(), 32
        with compute.seeded(0):
            config = ServerConfig(
                build(REPLY_DEFENCE, options.reply, options, spec), True, settings.train, settings.server, compute, 0
            )
            trainer = SyncTrainer(build_halves(spec).server, config)
            steps = [
                {
                    client: (4**place * torch.rand(size, *activation_shape(spec)), torch.randint(spec.classes, (size,)))
                    for place, client in enumerate(sorted(order))
                }
                for _ in range(4)
            ]
        trainer.begin_round(sorted(order), settings.train.first_lr)
        replies = {}
        for step, batches in enumerate(steps):
            for client in order:
                reply = trainer.forward_backward(client, *batches[client]).gradient
                replies[f"the reply to {client} in step {step}"] = torch.empty(0) if reply is None else reply
            trainer.end_step()
        return replies | snapshot(trainer.half)


async def start_again(federation: Federation, setups: dict[str, PartySetup]) -> None:
    saved = {name: [it async for it in federation.fetch_state(name)] for name in federation.stateful_parties}
    await federation.configure(setups)
    for name, pieces in saved.items():
        await federation.restore_state(name, pieces)


def _require_same(first: State, second: State, when: str) -> None:
    if differing := [name for name in first if not torch.equal(first[name], second[name])]:
        raise RunError(f"{differing[0]} came out differently {when}")
