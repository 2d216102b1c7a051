"""Settings with a value for each component of a reward vector."""

import math
from typing import Any

import numpy as np

from coopagents import schedules
from coopenvs.core import checks
from coopenvs.core.task import Array

MAX_WEIGHT_STEPS = 1_000_000


def expand_by_component(
    name: str, value: object, components: tuple[str, ...], default: Any
) -> list[Any]:
    """Return one value per component, from a scalar, a list, or a dict by name or index."""
    value = schedules.from_data(value)
    if components and isinstance(value, dict):
        values = [default] * len(components)
        for key, item in value.items():
            values[get_component_index(key, components)] = item
        return values
    if components and checks.is_sequence(value):
        return checks.check_sequence(name, value, len(components))
    return [value] * max(len(components), 1)


def get_component_index(key: object, components: tuple[str, ...]) -> int:
    if isinstance(key, str):
        return components.index(checks.check_choice("component", key, components))
    return checks.check_integer("component", key, 0, len(components) - 1)


def check_weights(weights: Any, components: tuple[str, ...]) -> list[Any]:
    """Return a number, a `Linear` or None per component. None entries split the remainder."""
    values = expand_by_component("weights", weights, components, None)
    values = [
        None if weight is None else schedules.check_schedule("weights", weight, 0, 1)
        for weight in values
    ]
    if any(isinstance(weight, schedules.Exponential) for weight in values):
        checks.raise_invalid_value("weights", weights, "numbers or Linear schedules")
    build_weight_table(values)
    return values


def build_weight_table(weights: list[Any]) -> Array:
    """Return the weights with shape `[episode_step, component]`. Raise unless rows sum to 1."""
    linear_weights = [weight for weight in weights if isinstance(weight, schedules.Linear)]
    for schedule in linear_weights:
        checks.number("the over= of a weight's Linear", schedule.over, 0, MAX_WEIGHT_STEPS)
    episode_steps = np.arange(
        math.ceil(max((schedule.length() for schedule in linear_weights), default=0)) + 1
    )
    table = np.zeros((len(episode_steps), len(weights)))
    for component, weight in enumerate(weights):
        if isinstance(weight, schedules.Linear):
            table[:, component] = np.interp(
                episode_steps, [0, weight.length()], [weight.start, weight.end]
            )
        elif weight is not None:
            table[:, component] = weight
    is_unset = np.array([weight is None for weight in weights])
    table += is_unset * np.maximum(1 - table.sum(axis=1, keepdims=True), 0) / max(is_unset.sum(), 1)
    if invalid_steps := np.flatnonzero(np.abs(table.sum(axis=1) - 1) > 1e-6).tolist():
        step = invalid_steps[0]
        step_suffix = f" at step {step} of an episode" if linear_weights else ""
        raise ValueError(
            f"weights must sum to 1, but {weights} sum to {table[step].sum():g}{step_suffix}"
        )
    return table
