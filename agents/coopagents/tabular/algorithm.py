"""The declaration of a tabular algorithm: its settings, tables and rules."""

import hashlib
import sys
from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from coopagents.schedules import evaluate_schedule
from coopagents.tabular.settings import EXPLORATION_SETTINGS, Setting, to_setting
from coopenvs.core import checks
from coopenvs.core.compiling import create_hook
from coopenvs.core.markers import ReturnType, declare_role, is_builtin
from coopenvs.core.task import Array, Index

AXES = ("state", "action", "component", "pair", "state_action", "trace")
RULE_PARAMETERS = {
    "update": ("learner", "step"),
    "value": ("learner", "state", "action"),
    "act": ("learner", "state", "mask"),
    "policy": ("learner", "state", "mask", "probabilities"),
}
_RETURN_TYPES: dict[str, ReturnType] = {
    "update": "anything",
    "value": "number",
    "act": "number",
    "policy": "nothing",
}
# Rules do not read these as numbers.
SETTING_ARRAY_NAMES = {"alpha": "step_sizes", "gamma": "discounts"}
_SHARED_FIELDS = ("step_sizes", "discounts", "visit_rates", "components")
_RESERVED_NAMES = {
    *("actor", "clock", "actors", "clocks", "schedules", "q_values", *_SHARED_FIELDS),
    *("env", "seat", "seed", "runs", "jobs", "tables", "discretiser", "restart_every"),
    *("initial", "initial_spread", "allowed", "steps", "episodes", "header"),
}
_ALGORITHMS: dict[type, Algorithm] = {}


class Transition(NamedTuple):
    """One action and its outcome.

    Attributes:
        reward: A number; `[component]` if the algorithm has `vector_reward`.
        discount: `gamma`, or 0 if the episode terminated; shaped like `reward`.
        next_mask: `[action]`, non-zero for the valid actions in `next_state`.
        next_action: The action that will be taken in `next_state`, if the algorithm is `on_policy`.
        opponent_action: The opponent's action, if the algorithm `models_opponent`.
        explored: Whether ε-greedy play chose `action` although it was not greedy.
        ended: Whether the episode is over, by termination or by truncation.
    """

    state: Index
    action: Index
    reward: Any
    discount: Any
    next_state: Index
    next_mask: Array
    next_action: Index
    opponent_action: int
    explored: bool
    terminated: bool
    ended: bool


class Table:
    """The declaration of an array that each learner holds.

    Args:
        *axes: Each is `"state"`, `"action"`, `"component"`, a length, or an integer setting's
            name.
        dtype: The NumPy dtype.
        initial: A number; a setting's name; or `"uniform"`, for 1 over the number of actions.
        scratch: Whether it holds a seat's state for the current episode, and is not saved.
    """

    def __init__(
        self, *axes: str | int, dtype: Any = float, initial: Any = 0, scratch: bool = False
    ) -> None:
        self.axes, self.dtype, self.initial, self.scratch = axes, np.dtype(dtype), initial, scratch


VALUES = Table("state", "action", initial="initial")


@dataclass(frozen=True, eq=False, kw_only=True)
class Algorithm:
    """A learner's settings, tables and rules. Each rule takes `learner` first.

    `learner` has every table and setting as an attribute, and `learner.actor` draws random numbers.

    Attributes:
        settings: Each setting's default, or a `Number`, `Whole` or `Choice` with its limits.
        tables: Each `Table` by name. `visits[state, action]` is added.
        update: Also takes a `Transition`, and learns from it.
        value: Also takes a state and an action. By default, the entry of the table `q`.
        act: Also takes a state and a mask, and returns an action. By default, ε-greedy by `value`.
        policy: Also takes a state, a mask and zeroed `probabilities[action]` to fill, if the
            learned policy is not greedy.
        on_policy: Whether the next action is chosen before the update.
        vector_reward: Whether the reward is a vector of components.
        models_opponent: Whether the environment must report the opponent's action.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=lambda: {"q": VALUES})
    update: Any = None
    value: Callable[..., float] | None = None
    act: Callable[..., int] | None = None
    policy: Callable[..., None] | None = None
    on_policy: bool = False
    vector_reward: bool = False
    models_opponent: bool = False

    def __post_init__(self) -> None:
        if self.update is None:
            raise ValueError("The rule update(learner, step) is missing: pass Algorithm(update=)")
        for name in (*self.settings, *self.tables):
            if name in _RESERVED_NAMES or (name in self.all_settings and name in self.all_tables):
                raise ValueError(f"The name {name!r} is taken: rename the table or setting")
        for name, table in self.tables.items():
            self._check_table(name, table)
        if self.value is None and getattr(self.tables.get("q"), "axes", ()) != VALUES.axes:
            raise ValueError(
                "The rule value(learner, state, action) is missing: an algorithm needs it, or a "
                "table q of shape (state, action)"
            )
        for name, function in self.rules.items():
            declare_role(function, name, RULE_PARAMETERS[name], _RETURN_TYPES[name])

    def _check_table(self, name: str, table: object) -> None:
        if not isinstance(table, Table):
            checks.raise_invalid_value(
                f"the table {name}", table, "a Table, such as Table('state', 'action')"
            )
        integer_settings = [
            key for key, setting in self.all_settings.items() if setting.compiled_type == "integer"
        ]
        for axis in table.axes:
            if isinstance(axis, str):
                checks.check_choice(f"axis of the table {name}", axis, (*AXES, *integer_settings))
            else:
                checks.check_integer(f"axis of the table {name}", axis, 1)
        if not table.axes:
            checks.raise_invalid_value(
                f"the axes of the table {name}", (), "one or more; Table(1) is a number"
            )
        if isinstance(table.initial, str):
            allowed_names = ("initial", "uniform", *self.all_settings)
            checks.check_choice(f"initial of the table {name}", table.initial, allowed_names)

    @property
    def rules(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RULE_PARAMETERS if getattr(self, name)}

    @cached_property
    def is_builtin(self) -> bool:
        """Whether all rules are built in, so that their results need no validation."""
        return all(map(is_builtin, self.rules.values()))

    @cached_property
    def all_settings(self) -> dict[str, Setting]:
        algorithm_settings = {
            name: to_setting(name, value) for name, value in self.settings.items()
        }
        return ({} if self.act else EXPLORATION_SETTINGS) | algorithm_settings

    @cached_property
    def all_tables(self) -> dict[str, Table]:
        visits = {"visits": Table("state", "action", dtype=np.int64)}
        values = {"q_values": Table("action", scratch=True)} if self.value else {}
        return visits | dict(self.tables) | values

    @cached_property
    def scalar_setting_names(self) -> list[str]:
        """The names of the settings that are rows of `schedules`."""
        return [
            name for name, setting in self.all_settings.items() if setting.compiled_type != "array"
        ]

    @property
    def _shared_fields(self) -> list[str]:
        arrays = [
            name for name, setting in self.all_settings.items() if setting.compiled_type == "array"
        ]
        return [*_SHARED_FIELDS, *(name for name in arrays if name not in SETTING_ARRAY_NAMES)]

    @cached_property
    def stacked_type(self) -> Any:
        """The named tuple type for the arrays of all runs and seats. Hooks dispatch on it."""
        fields = ["actors", "clocks", "schedules", *self._shared_fields, *self.all_tables]
        return self._create_named_tuple("Stacked", fields)

    @cached_property
    def bind_learner(self) -> Callable[[Any], Any]:
        """A decorator that converts a rule `(learner, ...)` to `(stacked, actor, clock, ...)`."""
        expressions = {name: f"stacked.{name}" for name in self._shared_fields} | {
            "actor": "actor",
            "clock": "clock",
        }
        for name, table in self.all_tables.items():
            expressions[name] = (
                f"stacked.{name}[actor.{'actor_index' if table.scratch else 'table'}]"
            )
        for row, name in enumerate(self.scalar_setting_names):
            is_integer = self.all_settings[name].compiled_type == "integer"
            schedule = f"stacked.schedules[{row}]"
            expressions[name] = (
                f"int({schedule}.end)" if is_integer else f"evaluate_schedule({schedule}, clock)"
            )
        # Generate source, as `namedtuple` does, because compiled code cannot iterate over fields.
        source = (
            "lambda stacked, actor, clock, *args: "
            f"function(Learner({', '.join(expressions.values())}), *args)"
        )
        namespace = {
            "Learner": self._create_named_tuple("Learner", list(expressions)),
            "evaluate_schedule": evaluate_schedule,
        }

        @cache
        def wrap_rule(function: Callable[..., Any]) -> Any:
            return eval(source, namespace | {"function": function, "__name__": __name__})

        return wrap_rule

    def _create_named_tuple(self, prefix: str, fields: list[str]) -> Any:
        """Create a named tuple type in this module, with a name that is stable across processes."""
        rules = [(function.__module__, function.__qualname__) for function in self.rules.values()]
        signature = repr((fields, rules, self.on_policy)).encode()
        name = f"{prefix}_{hashlib.sha256(signature).hexdigest()[:8]}"
        tuple_type = namedtuple(name, fields, module=__name__)  # type: ignore[misc]
        setattr(sys.modules[__name__], name, tuple_type)
        _ALGORITHMS[tuple_type] = self
        return tuple_type


def create_algorithm_hook(select: Callable[[Algorithm], Any]) -> Callable[..., Any]:
    """Return a hook that resolves to `select(algorithm)` for its first argument's algorithm."""
    return create_hook(lambda tuple_type: select(_ALGORITHMS[tuple_type]))


def create_actor_hook(select: Callable[[Algorithm], Any]) -> Callable[..., Any]:
    """Return a hook `(stacked, actor, clock, ...)` that calls the selected rule for `actor`."""
    return create_algorithm_hook(lambda algorithm: algorithm.bind_learner(select(algorithm)))


update = create_actor_hook(lambda algorithm: algorithm.update)
policy = create_algorithm_hook(lambda algorithm: algorithm.policy or 0)
is_on_policy = create_algorithm_hook(lambda algorithm: algorithm.on_policy)
models_opponent = create_algorithm_hook(lambda algorithm: algorithm.models_opponent)
