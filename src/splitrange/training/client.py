"""A client's side of split training. It is the same for honest clients and the attacker."""

from torch import Tensor

from splitrange.compute import Compute
from splitrange.data.batches import Batch
from splitrange.models.halves import State, build_halves
from splitrange.models.spec import ModelSpec
from splitrange.seeds import derive_seed
from splitrange.settings.schema import TrainSettings
from splitrange.training.behaviour import Behaviour
from splitrange.training.optimiser import Sgd, step_and_clear


class ClientTrainer:
    _query: Batch
    _activation: Tensor

    def __init__(self, behaviour: Behaviour, spec: ModelSpec, train: TrainSettings, compute: Compute, seed: int):
        self._behaviour = behaviour
        self.half = compute.place(build_halves(spec).client)
        self._optimiser = Sgd(self.half, train)
        self._compute = compute
        self._seed = seed
        self._steps = 0

    def begin_round(self, averaged_half: State, lr: float) -> None:
        """Momentum carries over from the client's last round, as in the EMGAN authors' code."""
        self.half.load_state_dict(averaged_half)
        self._optimiser.set_lr(lr)
        self._behaviour.begin_round(lr)

    def ask(self) -> tuple[Tensor, Tensor]:
        """The activation and labels for the split server."""
        self._steps += 1
        with self._compute.seeded(derive_seed(self._seed, "ask", self._steps)), self._compute.autocast():
            self._query = self._behaviour.next_query()
            self._activation = self.half(self._query.images)
        return self._activation.detach(), self._query.labels

    def learn(self, gradient: Tensor | None) -> None:
        """Without a reply the whole step is skipped: momentum and weight decay too."""
        reply = None if gradient is None else self._compute.move(gradient)
        with self._compute.seeded(derive_seed(self._seed, "learn", self._steps)):
            self._behaviour.learn(self._query, self._activation, reply)
        del self._query, self._activation  # frees the graph of a step whose reply was withheld
        if reply is not None:
            step_and_clear(self._optimiser)

    def finish(self, averaged_half: State) -> None:
        self.half.load_state_dict(averaged_half)
        with self._compute.seeded(derive_seed(self._seed, "finish")):
            self._behaviour.finish(self.half.eval())
