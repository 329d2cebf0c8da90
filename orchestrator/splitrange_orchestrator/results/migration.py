"""From a party's file in a checkpoint of 0.6.0 to today's `state_dict`.

0.6.0 wrote every object that the party could reach, as a JSON tree of numbered nodes. An object that it met again
is `{"same": number}`. This picks out the attributes that are state, and builds no object.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from splitrange.checkpoint import TREE, StateDict, to_bytes, unsaved_attributes, with_layout
from splitrange.errors import UnsavableError
from splitrange.settings.loading import flatten
from splitrange.settings.plugin_keys import plugins_in
from splitrange.settings.plugins import find
from splitrange.settings.schema import Settings
from splitrange_services.parties import Role, role_of

Node = Any

_EMGAN_PLUS = ("_source", "_matcher", "_decoy_share", "_steps", "_lessons")
# The attributes that are state, by their class in 0.6.0. Each has its name as its key, without the underscore.
_STATE = {
    "AttackerKnowledge": ("samples", "auxiliary"),
    "BatchStream": ("_random", "_upcoming"),
    "ClientTrainer": ("_optimiser", "_steps"),
    "CopyingTrainer": ("half", "_steps"),
    "CraftMe": ("_memory", "_steps", "_crafting", "_optimiser"),
    "Emgan": ("_source", "_learner", "_postponed_lrs"),
    "EmganPlus": _EMGAN_PLUS,
    "GanMe": ("_pool",),
    "GeneratorPool": ("_generators", "_optimisers", "_random", "_turn"),
    "GmMe": ("_memory", "_images", "_steps"),
    "GradientMatcher": ("surrogate", "_optimiser"),
    "Honest": ("_batches",),
    "LinearHead": ("_weights", "_steps"),
    "LocalHead": ("_head", "_optimiser"),
    "LossDispatch": ("threshold",),
    "Memory": ("kept", "_random"),
    "Mimic": (*_EMGAN_PLUS, "_known"),
    "PairForecast": ("_peaks",),
    "PeerCheck": ("_standings", "_met"),
    "ProperMix": ("_random",),
    "QuerySource": ("_pool", "_mix"),
    "SequentialTrainer": ("half", "_steps", "_optimiser"),
    "SharedMask": ("_energy", "mask"),
    "SoftTrainMe": ("_asked", "_cosines", "_true_reply"),
    "SurrogateLearner": ("_surrogate", "_optimiser", "_has_learned"),
    "SyncTrainer": ("half", "_steps", "_optimiser"),
}
# State that 0.6.0 did not have, with the values that go on as it would have.
_ADDED: dict[str, StateDict] = {"Mimic": {"disguise": (1.0, 1.0)}}
_RENAMED = {"_lessons": "matched_steps"}
_COLLECTIONS = {"list": list, "deque": list, "set": set}
_PLAIN_KINDS = ("array", "dict", "OrderedDict", "list", "tuple", "set", "Tensor", "Parameter")


def migrate(file: Path, settings: Settings) -> bytes:
    """Raises `UnsavableError` for a plug-in whose state was not in a `state_dict`."""
    tree = _Tree(file, settings)
    readers = {Role.AGGREGATOR: tree.aggregator, Role.SPLIT_SERVER: tree.split_server}
    return to_bytes(readers.get(role_of(file.stem) or Role.CLIENT, tree.client)())


class _Tree:
    def __init__(self, file: Path, settings: Settings) -> None:
        self._tensors = load_file(file)
        self._roots = json.loads(self._tensors[TREE].numpy().tobytes())["roots"]
        self._nodes = {node["number"]: node for node in _nodes_in(self._roots)}
        self._optimiser = settings.train.optimiser
        plugins = (find(*plugin) for plugin in plugins_in(flatten(settings.model_dump())))
        self._plugins = {plugin.__qualname__: plugin for plugin in plugins}

    def aggregator(self) -> StateDict:
        keys = {"half": "_half", "shared_mask": "_shared", "forecast": "_forecast"}
        return {key: self._value(self._roots[name]) for key, name in keys.items()} | {"first_average": None}

    def split_server(self) -> StateDict:
        trainer = self._roots["_lasting_trainer"]
        defence = self._items(self._attribute(trainer, "recipe"))[0]
        return dict(self._value(trainer), defence=self._attack_or_defence(defence))

    def client(self) -> StateDict:
        behaviour = self._roots["_behaviour"]
        return {
            "behaviour": self._attack_or_defence(behaviour),
            "knowledge": self._value(self._attribute(behaviour, "knowledge")),
            "defences": [*map(self._attack_or_defence, self._items(self._roots["_defences"]))],
            "trainer": self._value(self._roots["_lasting_trainer"]),
        }

    def _attack_or_defence(self, node: Node) -> Any:
        if (node := self._resolve(node))["kind"] == "own state":
            for part in _nodes_in(node["state"]):
                kind = part["class"][1] if "class" in part else part["kind"]
                if kind not in _PLAIN_KINDS:
                    plugins = " or ".join(self._plugins)
                    raise UnsavableError(f"a {kind} in the state_dict of {plugins} cannot be carried over")
            return self._value(node["state"])
        module, name = node["class"]
        if not module.startswith("splitrange."):
            if unsaved := unsaved_attributes(plugin := self._plugins[name], set(node["attributes"]) - set(_RENAMED)):
                raise UnsavableError(f"what {name} keeps in {', '.join(sorted(unsaved))} cannot be carried over")
            name = next(base.__name__ for base in plugin.__mro__ if base.__module__.startswith("splitrange."))
        state = self._picked(node, name)
        return state | {"rule": self._optimiser} if "head" in state else state

    def _value(self, node: Node) -> Any:
        if not isinstance(node := self._resolve(node), dict):
            return node
        match node["kind"]:
            case "tensor":
                return with_layout(self._tensors[node["at"]], node["stride"], node["device"])
            case "array":
                array = self._tensors[node["at"]].numpy().view(node["dtype"]).reshape(node["shape"])
                return array[()] if node["is_scalar"] else array
            case "numpy random" | "own state":
                return self._value(node["state"])
            case "dict":
                return {self._value(key): self._value(value) for key, value in node["items"]}
            case "collection":
                return _COLLECTIONS.get(node["class"][1], tuple)(map(self._value, node["items"]))
            case "object":
                return self._object(node)
        return None  # a function or a constant, which the party is built with

    def _object(self, node: Node) -> StateDict:
        attributes = node["attributes"]
        if "_parameters" in attributes:
            return self._module(node)
        if "_momenta" in attributes:
            momenta = self._value(attributes["_momenta"])
            return {"state": {place: {"momentum_buffer": it} for place, it in momenta.items()}}
        if "_states" in attributes:
            names, states = ("exp_avg", "exp_avg_sq", "step"), self._value(attributes["_states"])
            return {"state": {place: dict(zip(names, it, strict=True)) for place, it in states.items()}}
        return self._picked(node, node["class"][1])

    def _module(self, node: Node) -> StateDict:
        """As torch's `state_dict` would give it."""
        weights, buffers, children, unsaved = (
            self._value(node["attributes"][name])
            for name in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
        )
        own = {name: it for name, it in (weights | buffers).items() if it is not None and name not in unsaved}
        return own | {f"{name}.{key}": it for name, child in children.items() for key, it in (child or {}).items()}

    def _picked(self, node: Node, class_name: str) -> StateDict:
        return {
            _RENAMED.get(name, name.lstrip("_")): self._value(node["attributes"].get(name))
            for name in _STATE.get(class_name, ())
        } | _ADDED.get(class_name, {})

    def _attribute(self, node: Node, name: str) -> Node:
        return self._resolve(node).get("attributes", {}).get(name)

    def _items(self, node: Node) -> Node:
        return self._resolve(node)["items"]

    def _resolve(self, node: Node) -> Node:
        return self._nodes[node["same"]] if isinstance(node, dict) and "same" in node else node


def _nodes_in(it: Any) -> Iterator[Node]:
    if isinstance(it, dict) and {"number", "kind"} <= it.keys() and type(it["kind"]) is str:
        yield it
    for part in it.values() if isinstance(it, dict) else it if isinstance(it, list) else ():
        yield from _nodes_in(part)
