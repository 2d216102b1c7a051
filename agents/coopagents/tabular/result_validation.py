"""Compiled checks on what a user's `act` and `value` return."""

import math
from collections.abc import Callable
from typing import Any

from coopagents.tabular.algorithm import Algorithm, create_algorithm_hook
from coopenvs.core.compiling import allocating, rule
from coopenvs.core.task import Array, Index
from coopenvs.core.validation import RuleError, is_index

_call_act = create_algorithm_hook(lambda algorithm: algorithm.act)
_call_value = create_algorithm_hook(lambda algorithm: algorithm.value)


@allocating
def _raise_action_error(action: float, max_action: int) -> None:
    raise RuleError(
        "The rule act must return an action from 0 to {}, but it returned {}", max_action, action
    )


@rule
def _act_and_validate(learner: Any, state: Index, mask: Array) -> int:
    action = _call_act(learner, state, mask)
    if not is_index(action, len(mask)):
        _raise_action_error(action, len(mask) - 1)
    return int(action)


@rule
def _evaluate_and_validate(learner: Any, state: Index, action: Index) -> float:
    action_value = _call_value(learner, state, action)
    if math.isnan(action_value):
        raise FloatingPointError(
            "The rule value returned NaN: check it and the rule update, or lower alpha"
        )
    return action_value


def select_act(algorithm: Algorithm) -> Callable[..., int] | None:
    """Return the algorithm's `act`, with validation if the algorithm is a user's."""
    return _act_and_validate if algorithm.act and not algorithm.is_builtin else algorithm.act


def _select_value(algorithm: Algorithm) -> Callable[..., float] | None:
    return algorithm.value if algorithm.is_builtin else _evaluate_and_validate


get_value = create_algorithm_hook(_select_value)
