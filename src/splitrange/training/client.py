"""A client's side of training. It is the same for honest clients and the attacker, and in both modes."""

import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from splitrange.checkpoint import StateDict
from splitrange.compute import Compute
from splitrange.data.batches import Batch
from splitrange.defences.activation import defended_half, layers_of
from splitrange.defences.client import ClientDefence, Step
from splitrange.encryption.encoding import Encoding, Update
from splitrange.errors import DivergedError
from splitrange.models.halves import State
from splitrange.models.spec import ModelSpec
from splitrange.optimisers import class_weights, load_optimiser, optimiser_for, take_step
from splitrange.seeds import derive_seed
from splitrange.settings.schema import TrainSettings
from splitrange.training.behaviour import Behaviour, Turn


class ClientTrainer:
    _query: Batch
    _activation: Tensor

    def __init__(
        self,
        behaviour: Behaviour,
        defences: Sequence[ClientDefence],
        spec: ModelSpec,
        train: TrainSettings,
        compute: Compute,
        seed: int,
        half: nn.Module | None = None,
    ) -> None:
        """`half` stands in for a new one with the layers of the `defences`."""
        self._behaviour = behaviour
        self._defences = defences
        self._uses_replies = all(defence.needs.replies for defence in defences)
        self.half = defended_half(spec, defences, compute) if half is None else half
        self._optimiser = optimiser_for(self.half, train)
        self._train, self._class_weights = train, class_weights(train, compute.device)
        self._compute = compute
        self._seed = seed
        self._steps = 0

    def begin_round(
        self, averaged_half: State, number: int, lr: float, *, frozen: bool = False, sends_labels: bool = True
    ) -> None:
        """Momentum carries over from this trainer's last round, as in the EMGAN authors' code."""
        self.half.load_state_dict(averaged_half)
        self._started_from, self._steps_before = averaged_half, self._steps
        self.defence_seconds = layers_of(self.half).seconds = 0.0
        self._lr, self._is_frozen, self._sends_labels = lr, frozen, sends_labels
        if not sends_labels:  # then no gradient comes back
            self.half.requires_grad_(False)
        if frozen:
            self.half.eval()
        with self._compute.seeded(derive_seed(self._seed, "begin", self._steps)):
            self._behaviour.begin_round(Turn(number, lr, self.half))

    def forward(self) -> tuple[Tensor, Tensor]:
        """The activation and labels for the split server."""
        self._steps += 1
        with self._compute.seeded(derive_seed(self._seed, "ask", self._steps)), self._compute.autocast():
            self._query = self._behaviour.next_query()
            labels = self._query.labels if self._sends_labels and self._defences else None
            with layers_of(self.half).told(labels, self._class_weights):
                self._activation = self._behaviour.activate(self._query, self.half)
        if not self._activation.requires_grad:  # a frozen client half
            self._activation = self._activation.detach().requires_grad_()
        return self._activation.detach(), self._query.labels

    def backward(self, gradient: Tensor | None) -> None:
        """Without a reply the whole step is skipped, momentum and weight decay too, unless a defence needs none."""
        query, activation = self._query, self._activation
        del self._query, self._activation  # frees the graph of a step whose reply was withheld
        step = Step(self._steps - self._steps_before - 1, self._lr, self.half, *query, self._train)
        with self._compute.seeded(derive_seed(self._seed, "learn", self._steps)):
            gradient = self._with_own_losses(
                None if gradient is None else self._compute.move(gradient), activation, step
            )
            self._behaviour.learn(query, activation, gradient)
            if gradient is not None and not self._is_frozen:
                for defence in self._timed_defences():
                    defence.on_gradients(step)
                take_step(self._optimiser, self._lr)
        self._optimiser.zero_grad()

    def take_answer(self, probabilities: Tensor) -> None:
        with self._compute.seeded(derive_seed(self._seed, "learn", self._steps)):
            self._behaviour.learn_answer(self._query, self._activation, self._compute.move(probabilities))

    def end_round(self) -> None:
        with self._compute.seeded(derive_seed(self._seed, "end", self._steps)):
            self._behaviour.end_round()

    def _with_own_losses(self, reply: Tensor | None, activation: Tensor, step: Step) -> Tensor | None:
        """Adds their gradients at the cut, so that one backward pass through the client half serves them all."""
        if self._uses_replies and reply is None:
            return None
        at_cut = activation.detach().requires_grad_()
        at_cut.grad = reply.to(at_cut) if self._uses_replies and reply is not None else None
        for defence in self._timed_defences():
            if (loss := defence.loss(step, at_cut)) is not None:
                loss.backward()
        return at_cut.grad

    def _timed_defences(self) -> Iterator[ClientDefence]:
        for defence in self._defences:
            began = time.process_time()
            yield defence
            self.defence_seconds += time.process_time() - began

    def step_alone(self) -> float:
        """In federated mode the activation is the logits, and the client answers itself. Gives the loss."""
        logits, labels = self.forward()
        loss = cross_entropy(logits.requires_grad_().float(), labels, self._class_weights)
        if not loss.isfinite():
            raise DivergedError("the loss is not finite")
        self.backward(*torch.autograd.grad(loss, logits))
        return loss.item()

    def update(self, encoding: Encoding) -> Update:
        """The change since the round began, as the defences leave it."""
        self.defence_seconds += layers_of(self.half).seconds
        update = encoding.update(self._started_from, self.half.state_dict())
        del self._started_from
        for defence in self._timed_defences():
            defence.on_update(update, encoding)
        return update

    def finish(self, averaged_half: State) -> None:
        self.half.load_state_dict(averaged_half)
        with self._compute.seeded(derive_seed(self._seed, "finish")):
            self._behaviour.finish(self.half.eval())

    def state_dict(self) -> StateDict:
        """Without the half, which each round replaces by the average."""
        return {"optimiser": self._optimiser.state_dict(), "steps": self._steps}

    def load_state_dict(self, state: StateDict) -> None:
        load_optimiser(self._optimiser, state["optimiser"])
        self._steps = state["steps"]
