"""Schedules: settings whose value changes during training."""

import math
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from coopenvs.core import checks
from coopenvs.core.compiling import create_record_dtype, rule
from coopenvs.core.task import Record

UNITS = ("steps", "episodes")
# The compiled representation of any schedule or constant.
SCHEDULE_DTYPE = create_record_dtype(
    *((name, np.float64) for name in ("end", "slope", "over", "rate", "power", "floor")),
    ("varies", np.bool_),
    ("by_episodes", np.bool_),
)


@dataclass(frozen=True)
class Linear:
    """Interpolates from `start` to `end` as the agent trains, then stays at `end`.

    Args:
        over: The duration, in `unit`. None binds it to `fraction` of the first `learn`
            budget, in that budget's unit.
        since: The count at which it starts. If assigned after training, it starts at that count.
    """

    start: float
    end: float
    over: float | None = None
    fraction: float = 1.0
    unit: str = "steps"
    since: int = 0

    def __post_init__(self) -> None:
        checks.number("start", self.start)
        checks.number("end", self.end)
        checks.number("fraction", self.fraction, 1e-9, 1)
        checks.check_choice("unit", self.unit, UNITS)
        checks.check_integer("since", self.since)
        if self.over is not None:
            checks.number("over", self.over, 1e-9, 1e18)

    def bound(self, budget: int, unit: str = "steps", since: int = 0) -> Linear:
        if self.over is not None or not budget:
            return self
        return replace(self, over=budget * self.fraction, unit=unit, since=since)

    def length(self) -> float:
        if self.over is None:
            raise ValueError(
                f"Linear({self.start}, {self.end}) has no length, as no learn() budget has set "
                "one: in a custom loop, pass over="
            )
        return self.over

    def __call__(self, time: float) -> float:
        return evaluate_at(self, time)


@dataclass(frozen=True)
class Exponential:
    """`start * exp(-rate * time)`, where `time` is the agent's count of `unit` minus `since`."""

    start: float
    rate: float
    unit: str = "steps"
    since: int = 0

    def __post_init__(self) -> None:
        checks.number("start", self.start)
        checks.number("rate", self.rate, 0)
        checks.check_choice("unit", self.unit, UNITS)
        checks.check_integer("since", self.since)

    def __call__(self, time: float) -> float:
        return evaluate_at(self, time)


@dataclass(frozen=True)
class Visits:
    """A step size of `max(visits ** -power, floor)` per state-action pair.

    `power=1` gives the sample mean.
    """

    power: float = 1.0
    floor: float = 0.0

    def __post_init__(self) -> None:
        checks.number("power", self.power, 0, 1)
        checks.number("floor", self.floor, 0, 1)


def from_data(value: Any) -> Any:
    """Return `value` with each dict of schedule fields converted to a schedule, recursively."""
    if isinstance(value, dict):
        for cls, key in ((Exponential, "rate"), (Linear, "start"), (Visits, "power")):
            if key in value:
                for field in value:
                    checks.check_choice(f"field of {cls.__name__}", field, cls.__dataclass_fields__)
                return cls(**value)
        return {key: from_data(item) for key, item in value.items()}
    return [from_data(item) for item in value] if checks.is_sequence(value) else value


def to_data(value: Any) -> Any:
    """Return `value` with schedules and other dataclasses converted to JSON-compatible dicts."""
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    return [to_data(item) for item in value] if checks.is_sequence(value) else value


def check_schedule(name: str, value: Any, low: float, high: float) -> float | Linear | Exponential:
    """Validate a number or time schedule whose start and end are in [`low`, `high`]."""
    value = from_data(value)
    if not isinstance(value, Linear | Exponential):
        return checks.number(name, value, low, high)
    checks.number(name, value.start, low, high)
    checks.number(name, value.end if isinstance(value, Linear) else value.start, low, high)
    return value


def bind_to_budget(value: Any, budget: int, unit: str = "steps", since: int = 0) -> Any:
    """Return `value` with each `Linear` that has no length bound to `budget`."""
    if isinstance(value, list):
        return [bind_to_budget(item, budget, unit, since) for item in value]
    return value.bound(budget, unit, since) if isinstance(value, Linear) else value


def start_at_counters(value: Any, counters: Record) -> Any:
    """Return `value` with each schedule starting at a run's current `counters`."""
    if isinstance(value, list):
        return [start_at_counters(item, counters) for item in value]
    needs_start = isinstance(value, Linear | Exponential) and not value.since
    return replace(value, since=int(counters[value.unit])) if needs_start else value


def compile_schedules(values: list[Any]) -> np.ndarray:
    """Return a `SCHEDULE_DTYPE` record for each schedule or number in `values`."""
    table = np.zeros(len(values), SCHEDULE_DTYPE)
    for row, value in zip(table, values, strict=True):
        if isinstance(value, Linear):
            row.end, row.over = value.end, value.since + value.length()
            row.slope = (value.end - value.start) / value.length()
        elif isinstance(value, Exponential):
            row.end, row.rate, row.over = value.start, value.rate, value.since
        elif isinstance(value, Visits):
            row.end, row.power, row.floor = 1.0, value.power, value.floor
        else:
            row.end = value
        if hasattr(value, "unit"):
            row.varies, row.by_episodes = True, value.unit == "episodes"
    return table


@rule
def _evaluate_record(schedule: Record, time: float) -> float:
    if schedule.rate:
        return schedule.end * math.exp(-schedule.rate * (time - schedule.over))
    return schedule.end - schedule.slope * max(schedule.over - time, 0.0)


@rule
def evaluate_schedule(schedule: Record, counters: Record) -> float:
    """Return the value of a `SCHEDULE_DTYPE` record at a run's `counters`."""
    if not schedule.varies:
        return schedule.end
    return _evaluate_record(schedule, counters.episodes if schedule.by_episodes else counters.steps)


def evaluate_at(value: Any, time: float) -> float:
    return float(_evaluate_record(compile_schedules([value])[0], time))


def get_current_value(value: Any, counters: Record) -> float:
    """Return the value of a number or schedule at `counters`. An unbound one is at its start."""
    return float(
        evaluate_schedule(
            compile_schedules([bind_to_budget(value, 1, since=int(counters["steps"]))])[0], counters
        )
    )
