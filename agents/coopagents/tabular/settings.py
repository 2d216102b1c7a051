"""Setting types that an algorithm can declare, with their validation and compiled form."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from coopagents import schedules
from coopagents.components import build_weight_table, check_weights, expand_by_component
from coopenvs.core import checks

ALPHA, GAMMA = schedules.Visits(0.6), 0.99
EXPLORATIONS = ("uniform", "weighted", "softmax")
UNIFORM, WEIGHTED, SOFTMAX = range(3)


class Layout(NamedTuple):
    """The agent dimensions that settings depend on. Scalar rewards have no components."""

    action_count: int
    components: tuple[str, ...]

    def unwrap_if_scalar(self, values: list[Any]) -> Any:
        return values if self.components else values[0]


@dataclass(frozen=True)
class Setting:
    default: Any
    compiled_type: ClassVar[str] = "number"  # or "integer", or "array"

    def validate_value(self, name: str, value: object, layout: Layout) -> Any:
        raise NotImplementedError

    def to_compiled(self, value: Any, layout: Layout) -> Any:
        return value


@dataclass(frozen=True)
class Number(Setting):
    """A number or a schedule. Rules read its current value."""

    low: float = -1e12
    high: float = 1e12

    def validate_value(self, name: str, value: object, layout: Layout) -> Any:
        return schedules.check_schedule(name, value, self.low, self.high)


@dataclass(frozen=True)
class Whole(Setting):
    """An integer, which can also be the length of a table's axis."""

    low: int = 0
    high: int = 10**9
    compiled_type = "integer"

    def validate_value(self, name: str, value: object, layout: Layout) -> int:
        return checks.check_integer(name, value, self.low, self.high)


@dataclass(frozen=True)
class Choice(Setting):
    """One of `names`. Rules read its index."""

    names: tuple[str, ...]
    compiled_type = "integer"

    def validate_value(self, name: str, value: object, layout: Layout) -> str:
        return checks.check_choice(name, value, self.names)

    def to_compiled(self, value: str, layout: Layout) -> int:
        return self.names.index(value)


class Flag(Setting):
    compiled_type = "integer"

    def validate_value(self, name: str, value: object, layout: Layout) -> bool:
        return checks.check_bool(name, self.default if value is None else value)


class ComponentFractions(Setting):
    """A number from 0 to 1 for each reward component."""

    compiled_type = "array"

    def validate_value(self, name: str, value: object, layout: Layout) -> Any:
        values = expand_by_component(name, value, layout.components, self.default)
        return layout.unwrap_if_scalar([checks.number(name, item, 0, 1) for item in values])

    def to_compiled(self, value: Any, layout: Layout) -> Any:
        return np.array(value, float, ndmin=1)


class StepSize(Setting):
    """`alpha`, which rules read through `visit` and `step_size`."""

    compiled_type = "array"

    def validate_value(self, name: str, value: object, layout: Layout) -> Any:
        values = expand_by_component(name, value, layout.components, self.default)
        return layout.unwrap_if_scalar(
            [
                alpha
                if isinstance(alpha, schedules.Visits)
                else schedules.check_schedule(name, alpha, 0, 1)
                for alpha in values
            ]
        )

    def to_compiled(self, value: Any, layout: Layout) -> Any:
        return schedules.compile_schedules(value if layout.components else [value])


class Discount(ComponentFractions):
    """`gamma`, which rules read as `step.discount`. With scalar rewards, a list is by action."""

    def validate_value(self, name: str, value: object, layout: Layout) -> Any:
        if layout.components or not checks.is_sequence(value):
            return super().validate_value(name, value, layout)
        return [
            checks.number(name, gamma, 0, 1)
            for gamma in checks.check_sequence(name, value, layout.action_count)
        ]

    def to_compiled(self, value: Any, layout: Layout) -> Any:
        """Return `[action, component]`, with a last row of zeros for termination."""
        table = np.zeros((layout.action_count + 1, len(layout.components) or 1))
        table[:-1] = value if layout.components else np.reshape(value, (-1, 1))
        return table


class Weights(Setting):
    """The weight of each reward component, compiled to `[episode_step, component]`."""

    compiled_type = "array"

    def validate_value(self, name: str, value: object, layout: Layout) -> Any:
        if not layout.components and value is not None:
            checks.raise_invalid_value(name, value, "None unless rewards are vectors")
        return check_weights(value, layout.components) if layout.components else None

    def to_compiled(self, value: Any, layout: Layout) -> Any:
        return build_weight_table(value or [None])


EXPLORATION_SETTINGS = {
    "epsilon": Number(schedules.Linear(1.0, 0.1, over=500_000), 0, 1),
    "exploration": Choice("uniform", EXPLORATIONS),
    "temperature": Number(1.0, 1e-12),
}


def to_setting(name: str, value: Any) -> Setting:
    """Return `value` if it is a `Setting`, or else a `Setting` with it as the default."""
    if isinstance(value, Setting):
        return value
    if name in ("alpha", "gamma"):
        return StepSize(value) if name == "alpha" else Discount(value)
    if name == "epsilon":
        return Number(value, 0, 1)
    if isinstance(value, bool | int):
        return Flag(value) if isinstance(value, bool) else Whole(value)
    return Number(value)
