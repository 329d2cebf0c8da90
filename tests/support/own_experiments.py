"""Experiments on the models of `own_models.py`."""

import pytest

import own_models
from live import assignments
from splitrange.compute import Compute
from splitrange.errors import InputError
from splitrange_orchestrator.experiment.prepare import prepare

OWN, CPU = own_models.__file__, Compute.choose("cpu", "float32")


def prepared(name, **changes):
    keys = {key.replace("__", "."): value for key, value in changes.items()}
    return prepare("demo", assignments({"model.name": name if ":" in name else f"{OWN}:{name}"} | keys))


def problem(name, **changes):
    with pytest.raises(InputError) as refusal:
        prepared(name, **changes)
    (only,) = refusal.value.problems
    return only
