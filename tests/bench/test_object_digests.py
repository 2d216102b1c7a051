"""The digest of a script's class changes with every edit to its behaviour, and with no other."""

import pytest
from bench_support import replace_main

from coopbench.experiments.objects import SerializedObject

SCRIPT = """
import abc, dataclasses, enum, functools, typing

class Action(enum.IntEnum):
    DEFECT = 1
    def get_cost(self): return 11

class Color(enum.Enum):
    RED = 12

class Access(enum.Flag):
    READ = 1
    WRITE = 2

class Bounds(typing.NamedTuple):
    low: int = 13

@dataclasses.dataclass
class Settings[T]:
    rate: float = 14
    history: list[T] = dataclasses.field(default_factory=lambda: [15])

class Scaled:
    def __init__(self, function, factor):
        functools.update_wrapper(self, function)
        self.factor = factor
    def __call__(self): return self.factor * self.__wrapped__()

class Meta(abc.ABCMeta):
    limit = 16

def make_adder(offset: int):
    def add(value: int) -> int: return value + offset
    return add

@functools.cache
def get_constant(): return 17

def helper[T](value: T, scale: int = 18, *, shift=19) -> T:
    class Local:
        size: int = 20
    try:
        first = PRIZES[:21]
        second = get_constant()
    except KeyError:
        pass
    return [Local.size * 22 for _ in first]

def subtract(left, right): return left - right

helper.weight = 23
adder, scaled = make_adder(24), Scaled(lambda: 1, 25)
PRIZES, VALUES = (26,), {"a": 27}.values()
TABLE = type(type.__dict__)({"a": 28})

class Agent[T](metaclass=Meta):
    action: int = Action.DEFECT
    def predict(self, observation: T) -> int:
        self.state = observation
        return helper, subtract, adder, scaled, Color.RED, Access, Bounds, Settings, VALUES, TABLE
    @property
    def rate(self) -> int: return 29
    @rate.setter
    def rate(self, value): self.state = 30
"""


@pytest.fixture
def get_digest(monkeypatch):
    def run_script(source):
        module = replace_main(monkeypatch)
        exec(source, vars(module))
        return SerializedObject(module.Agent).digest

    return run_script


@pytest.mark.parametrize("line_count", [1, 300])
def test_comments_do_not_change_the_digest(get_digest, line_count):
    assert get_digest("# comment\n" * line_count + SCRIPT) == get_digest(SCRIPT)


@pytest.mark.parametrize(
    "statement",
    [
        "Agent.__annotations__",
        "helper.__annotations__",
        "Access(3)",
        "get_constant()",
        "Settings()",
    ],
)
def test_caches_do_not_change_the_digest(get_digest, statement):
    assert get_digest(SCRIPT + statement) == get_digest(SCRIPT)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((str(number), "99") for number in range(11, 31)),
        ("DEFECT = 1", "DEFECT = 0"),
        ("(left, right)", "(left, *right)"),
        ("(left, right)", "(left, *, right)"),
        ("except KeyError", "except OSError"),
    ],
)
def test_edit_changes_the_digest(get_digest, old, new):
    assert SCRIPT.count(old) == 1
    assert get_digest(SCRIPT.replace(old, new)) != get_digest(SCRIPT)
