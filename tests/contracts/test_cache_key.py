"""A kernel's cache key changes with every value that its rules read, and with nothing else."""

import ctypes
from types import ModuleType
from typing import NamedTuple

import numba
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coopenvs.core.call_graph import CallGraph
from coopenvs.core.compiling import compute_cache_key, create_hook

HEADER = """
import enum, numba, numpy as np
from collections import namedtuple
from coopenvs.core.compiling import rule
"""
# Each value is a module with a rule `step`; {n} is the number that the test edits.
SOURCES = {
    "integer literal": "def step(x):\n    return x + {n}",
    "float literal": "def step(x):\n    return x + {n}.5",
    "integer": "N = {n}\ndef step(x):\n    return N",
    "float": "N = 1 + {n} * 2.0**-52\ndef step(x):\n    return N",
    "NumPy scalar": "N = np.float32({n})\ndef step(x):\n    return N",
    "string": "N = 'field_{n}'\ndef step(x):\n    return x[N]",
    "tuple literal": "def step(x):\n    return (1, (2, {n}))[x]",
    "tuple": "T = (1, (2, {n}))\ndef step(x):\n    return T[x]",
    "set literal": "def step(x):\n    return x in {{-1, {n}}}",
    "named tuple": "T = namedtuple('T', 'a b')(1, {n})\ndef step(x):\n    return T.b",
    "named tuple default": "T = namedtuple('T', 'a', defaults=[{n}])\ndef step(x):\n    return T()",
    "slice literal": "def step(x):\n    return x[:{n}]",
    "slice": "S = slice(1, {n})\ndef step(x):\n    return x[S]",
    "range": "R = range({n})\ndef step(x):\n    return len(R)",
    "array entry": "A = np.zeros(5000)\nA[2500] = {n}\ndef step(x):\n    return A[x]",
    "array shape": "A = np.zeros((0, {n}))\ndef step(x):\n    return A.shape",
    "array in a tuple": "T = (np.array([{n}]),)\ndef step(x):\n    return T[0][x]",
    "dtype": "D = np.dtype([('a', 'i1', ({n},))])\ndef step(x):\n    return np.zeros(x, D)",
    "enum class": "E = enum.IntEnum('E', dict(A={n}))\ndef step(x):\n    return E.A",
    "enum value": "M = enum.Enum('E', dict(A={n})).A\ndef step(x):\n    return M.value",
    "enum member": (
        "M = enum.Enum('E', [f'M{{i}}' for i in range(300)])['M{n}']\ndef step(x):\n    return M"
    ),
    "nested helper": (
        "@rule\ndef inner(x):\n    return {n}\n@rule\ndef outer(x):\n    return inner(x)\n"
        "def step(x):\n    return outer(x)"
    ),
    "unmarked helper": "N = {n}\ndef helper():\n    return N\ndef step(x):\n    return helper()",
    "njit helper": "N = {n}\nhelper = numba.njit(lambda: N)\ndef step(x):\n    return helper()",
    "helper in a tuple": "T = (lambda: {n},)\ndef step(x):\n    return T[0]()",
    "inner function": "N = {n}\ndef step(x):\n    def f():\n        return N\n    return f()",
    "recursive helper": (
        "def f(x):\n    return g(x)\ndef g(x):\n    return f(x - 1) if x else {n}\n"
        "def step(x):\n    return f(x)"
    ),
    "default": "def step(x, bonus={n}):\n    return bonus",
    "keyword default": "def step(x, *, bonus={n}):\n    return bonus",
    "closure": "def create(n):\n    return lambda x: n\nstep = create({n})",
    "closure over a helper": "def create(f):\n    return lambda x: f()\nstep = create(lambda: {n})",
    "module attribute": (
        "outer, inner = Module('outer'), Module('inner')\nouter.inner, inner.N = inner, {n}\n"
        "def step(x):\n    return outer.inner.N"
    ),
}
NUMBERS = st.integers(0, 299)
HYPOTHESIS_SETTINGS = settings(derandomize=True, max_examples=6, deadline=None, database=None)


def build_graph(source):
    namespace = {"__name__": "my_task", "Module": ModuleType}
    exec(HEADER + source, namespace)
    return CallGraph([namespace["step"]])


def compute_key(source):
    graph = build_graph(source)
    assert graph.is_cacheable
    return compute_cache_key(graph, [], ())


@pytest.mark.parametrize("source_name", SOURCES)
@HYPOTHESIS_SETTINGS
@given(numbers=st.lists(NUMBERS, min_size=2, max_size=2, unique=True))
def test_edit_changes_key(source_name, numbers):
    before, after = (compute_key(SOURCES[source_name].format(n=number)) for number in numbers)
    assert before != after


@pytest.mark.parametrize("source_name", SOURCES)
@HYPOTHESIS_SETTINGS
@given(number=NUMBERS, line_index=st.integers(0, 20))
def test_comment_does_not_change_key(source_name, number, line_index):
    lines = SOURCES[source_name].format(n=number).splitlines()
    commented = [f"{line}  # a comment" for line in lines]
    commented.insert(line_index % len(lines), "\n# another comment\n")
    assert compute_key("\n".join(commented)) == compute_key("\n".join(lines))


@pytest.mark.parametrize(
    "pair", [("1", "1.0"), ("1", "True"), ("0.0", "-0.0"), ("np.int8(1)", "np.uint8(1)")]
)
def test_equal_numbers_of_different_types_have_different_keys(pair):
    first, second = (compute_key(SOURCES["integer"].format(n=text)) for text in pair)
    assert first != second


def test_unhashable_value_disables_disk_cache():
    callback = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)
    assert not CallGraph([lambda: callback()]).is_cacheable


def test_key_depends_on_cpu(monkeypatch):
    source = SOURCES["integer"].format(n=1)
    before = compute_key(source)
    monkeypatch.setattr(numba.config, "CPU_NAME", "generic")
    assert compute_key(source) != before


def test_key_covers_only_hook_targets_of_argument_types():
    class Config(NamedTuple):
        value: int

    targets = {Config: lambda config: config.value}
    dispatch = create_hook(targets.__getitem__)

    def compute_digest():
        return CallGraph([lambda config: dispatch(config)], [Config]).roots[0].digest

    before = compute_digest()
    targets[int] = lambda config: 1
    assert compute_digest() == before
    targets[Config] = lambda config: -config.value
    assert compute_digest() != before
