"""A pickle of an earlier release references project names by paths that may no longer exist."""

import pickle

import numpy as np
import pytest

import coopagents
import coopenvs
from coopagents.log import Log
from coopbench.execution import serialization
from coopbench.execution.absent import Absent
from coopbench.migrations import pickle_v1
from coopenvs import exact, rollout
from coopenvs.core.randomness import chance


@pytest.fixture(params=[pickle_v1.PICKLE_LOADER, serialization.PICKLE_LOADER], ids=["v1", "v2"])
def load_pickle(request):
    return lambda data: serialization.SerializedAgent(
        request.param, ".pkl", data, "3.11"
    ).deserialize()


def pickle_reference(source_path, qualname):
    """Return a pickle of the name `qualname` in the module whose file was `source_path`.py."""
    module = source_path.replace("/", ".")
    return pickle.PROTO + b"\x04" + f"c{module}\n{qualname}\n.".encode()


@pytest.mark.parametrize(
    ("source_path", "qualname", "expected"),
    [
        ("coopagents/named", "make", coopagents.make),
        ("coopagents/named", "load", coopagents.load),
        ("coopagents/schedules", "Linear", coopagents.Linear),
        ("coopagents/log", "Log", Log),
        ("coopenvs/exact/solving", "solve", exact.solve),
        ("coopenvs/exact/solving", "Problem.solve", exact.Problem.solve),
        ("coopenvs/registry", "make_batch", coopenvs.make_batch),
        ("coopenvs/rollout", "play", rollout.play),
        ("coopenvs/core/randomness", "chance", chance),
        ("coopagents/removed", "make", coopagents.make),
        ("coopagents/removed", "Linear", coopagents.Linear),
        ("coopenvs/exact/removed", "solve", exact.solve),
        ("coopenvs/removed/outcome", "Outcome", rollout.Outcome),
    ],
)
def test_public_name_resolves(load_pickle, source_path, qualname, expected):
    assert load_pickle(pickle_reference(source_path, qualname)) is expected


@pytest.mark.parametrize("source_path", ["coopagents/removed", "coopagents/agent"])
def test_removed_private_function_raises_when_called(load_pickle, source_path):
    function = load_pickle(pickle_reference(source_path, "_removed"))
    with pytest.raises(ValueError, match=r"_removed, which is private"):
        function()


def pickle_module(name):
    return f"ccloudpickle.cloudpickle\nsubimport\n(V{name}\ntR.".encode()


def test_public_module_resolves(load_pickle):
    assert load_pickle(pickle_module("coopenvs.exact")) is exact


def test_removed_private_module_is_absent(load_pickle):
    assert isinstance(load_pickle(pickle_module("coopagents.removed")), Absent)


def test_missing_third_party_module_raises(load_pickle):
    with pytest.raises(ModuleNotFoundError, match="my_missing"):
        load_pickle(pickle_module("my_missing"))


def test_log_keeps_its_fields(load_pickle):
    log = load_pickle(pickle.dumps(Log(np.array([3]), np.array([1.5]), {})))
    assert (log.lengths.tolist(), log.returns.tolist()) == ([3], [1.5])
