"""The settings of each kind of run that an audit plays."""

import math
import re
from collections.abc import Sequence

from splitrange.catalogue import AGAINST_ACTIVATIONS, CLIENT_DEFENCES
from splitrange.data.partition import share_out
from splitrange.settings.audit_settings import DATA, MODEL
from splitrange.settings.loading import Values, flatten, validate
from splitrange.settings.schema import Settings
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.audit.records import Candidate, Theft
from splitrange_orchestrator.experiment.prepare import Experiment, chosen_images

# An attack on a target that is trained already is scored only this often.
_FROZEN_ROUNDS = 3
# Where nothing is learned, one honest client is enough.
_ONE_CLIENT: Values = {"clients.count": 1, "clients.minimum": 1, "clients.samples": None, "data.partition": "iid"}
_UNTRAINED = {"train.frozen_rounds": 0, "encryption.fraction": 0, "encryption.noise": 0}


class Trials:
    """`written` are the settings before `auto` was settled. `weights` is always the file of a run's trained target."""

    def __init__(self, experiment: Experiment, written: Settings) -> None:
        self._experiment, self._written = experiment, written
        self._settings = settings = experiment.settings
        train = chosen_images(experiment).train
        shards = share_out(train, settings).honest
        self._images = min(settings.audit.images, len(train) // 2, min(map(len, shards)) * len(shards))
        # Every real client has images, though no more than its share of them.
        self.samples = settings.attack.samples or min(settings.attack.floor_samples, len(train) // (len(shards) + 1))
        self.trains = settings.training_rounds > 0
        #: The thief's budget, in inference mode.
        self.queries = sum(experiment.steps_by_round[settings.training_rounds :]) * settings.train.batch_size

    def plain(self, candidate: Candidate) -> Settings:
        return self._with(candidate, {})

    def training(self, candidate: Candidate, *, with_decoder: bool, stops_early: bool) -> Settings:
        """It gives the candidate's accuracy and weights. A model that needs no training is only fitted and scored."""
        changes = self._decoder(stops_early) if with_decoder else {}
        if self._settings.is_inference:
            mode = "split" if self.trains else "inference"
            changes |= {"mode": mode, "rounds": self._settings.training_rounds, "train.frozen_rounds": 0}
            changes |= {"attack.start_round": 1} | ({} if self.trains else _UNTRAINED | _ONE_CLIENT)
        return self._with(candidate, changes)

    def decoding(self, candidate: Candidate, weights: str, *, stops_early: bool) -> Settings:
        changes = self._decoder(stops_early) | {"rounds": 0, "model.weights": weights}
        # Otherwise the victims must be those of a run that trains.
        return self._with(candidate, changes | _UNTRAINED | (_ONE_CLIENT if self._settings.is_inference else {}))

    def silent_thief(self, candidate: Candidate, weights: str) -> Settings:
        changes = {"rounds": 0, "model.weights": weights, "attack.floor_samples": self.samples}
        return self._with(candidate, _UNTRAINED | _ONE_CLIENT | changes)

    def leaves_target_alone(self, candidate: Candidate, theft: Theft) -> bool:
        """With no replies, nothing that our attacks do to the target comes back to them. A plug-in might poison it."""
        return self._settings.is_inference or not (self.plain(candidate).sends_replies or is_plugin(theft.attack))

    def attacking(self, candidate: Candidate, theft: Theft, weights: str | None, stop_at: float | None) -> Settings:
        """Beside the training, unless there are `weights`."""
        changes = self._attack(theft) | {"attack.stop_at": stop_at}
        if weights:
            changes |= _ONE_CLIENT | _UNTRAINED | {"model.weights": weights, "attack.start_round": 1}
            changes |= self._frozen_rounds(candidate)
        return self._with(candidate, changes)

    def recommended(self, candidate: Candidate, threats: Sequence[str]) -> Settings:
        """With every update encrypted, and the attacks that came nearest to their limits."""
        changes: Values = {"encryption.fraction": 1, "encryption.noise": 0, "audit.threats": threats}
        if DATA in threats:
            changes |= self._decoder(stops_early=False) | {"inversion.control": True}
        if MODEL in threats:
            queried = candidate.model_copy(update={"thefts": [it for it in candidate.thefts if it.sends_queries]})
            changes |= self._attack(queried.worst_theft or queried.thefts[0])
            changes |= {"attack.control": True, "attack.floor_samples": self.samples}
        return self._with(candidate, changes)

    def _frozen_rounds(self, candidate: Candidate) -> Values:
        """As many queries as the thief would have had."""
        settings, counts = self._settings, self._experiment.counts
        if settings.is_inference:
            queries = candidate.changes.get("attack.queries", self.queries)
            return {"rounds": settings.rounds - settings.training_rounds, "attack.queries": queries}
        steps = (settings.rounds - counts.start_round + 1) * counts.steps
        steps = min(steps, (settings.attack.queries or 0) // settings.train.batch_size or steps)
        rounds = dict.fromkeys(["rounds", "train.frozen_rounds"], min(steps, _FROZEN_ROUNDS))
        return rounds | {"train.steps_per_round": math.ceil(steps / _FROZEN_ROUNDS), "attack.queries": None}

    def _attack(self, theft: Theft) -> Values:
        """The thief's images are taken out of the honest clients' shards."""
        settings, counts = self._settings, self._experiment.counts
        each, left = settings.clients.samples, (counts.train_samples - theft.samples) // settings.clients.count
        return {
            "attack.name": theft.attack,
            "attack.samples": theft.samples,
            "attack.generators": settings.attack.generators or int(not theft.samples),
            "clients.samples": each and min(each, left),
        }

    def _decoder(self, stops_early: bool) -> Values:
        keys = {"attack": AGAINST_ACTIVATIONS, "images": self._images, "batch_size": 1, "control": False}
        keys |= {"stop_early": stops_early, "releases": self._experiment.releases}
        return {f"inversion.{key}": value for key, value in keys.items()}

    def _with(self, candidate: Candidate, changes: Values) -> Settings:
        settings = self._settings
        replying = [name for name in candidate.defences if _is_reply_defence(name, settings)]
        values: Values = flatten(settings.model_dump()) | {
            "seed": settings.seed if candidate.seed is None else candidate.seed,
            "model.cut": candidate.cut,
            "defence.reply": replying[0] if replying else "none",
            "defence.client": [name for name in candidate.defences if name not in replying] or "none",
            "attack.name": "none",
            "attack.use_replies": True,
            "attack.control": False,
            "attack.stop_at": None,
            "attack.floor_samples": 0,
            "inversion.attack": "none",
            "transfer.images": 0,
            # Encryption is exact, so it changes no score, but noise on the rest does.
            "encryption.fraction": settings.encryption.fraction if settings.encryption.noise else 0,
        }
        if "attack.name" not in changes and not changes.get("attack.floor_samples"):
            values |= {"attack.samples": 0}  # or each such run would train a thief on them
        values |= candidate.changes | changes
        everyone = values["clients.count"] + (values["attack.name"] != "none")
        drawn = None if "clients.count" in changes else self._written.clients.per_round
        values["clients.per_round"] = min(drawn or everyone, everyone)
        return validate(values)[0]  # which drops the options of plug-ins that are now switched off


def _is_reply_defence(name: str, settings: Settings) -> bool:
    return name not in (*CLIENT_DEFENCES, *settings.defence.client)


def run_name(cut: int | str, parts: Sequence[object]) -> str:
    words = (re.sub(r"[^\w.-]+", "-", str(part).rpartition(":")[2], flags=re.ASCII) for part in (cut, *parts))
    return "cut-" + "_".join(words)
