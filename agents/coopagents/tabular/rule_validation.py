"""Runs a user's rules in plain Python, to report errors by rule name before compiling."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from coopagents.tabular.algorithm import Algorithm, Transition
from coopagents.tabular.stepping import to_reward_shape

_REPEAT_COUNT = 4  # so that a stochastic rule takes each branch
_HINTS = {
    "alpha": "visit(learner, state, action) gives the step size",
    "gamma": "step.discount is the discount",
}


def _return_learner(learner: Any) -> Any:
    return learner


def _generate_calls(algorithm: Algorithm, learners: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield each rule's name and arguments, for the first and last states and actions."""
    (_, state_count, _), action_count = learners.visits.shape, len(learners.discounts) - 1
    learner = algorithm.bind_learner(_return_learner)(
        learners, learners.actors[0, 0], learners.clocks[0]
    )
    mask = np.ones(action_count, np.int8)
    corners = product(
        (state_count - 1, 0), (action_count - 1, 0), (False, True), range(_REPEAT_COUNT)
    )
    for state, action, terminated, _ in corners:
        state_index, action_index = np.uint32(state), np.uint32(action)
        reward = to_reward_shape(learners, np.ones(len(learners.components)))
        discount = to_reward_shape(learners, learners.discounts[-1 if terminated else action])
        step = Transition(
            state_index,
            action_index,
            reward,
            discount,
            state_index,
            mask,
            action_index,
            action,
            False,
            terminated,
            terminated,
        )
        arguments = {
            "act": (state_index, mask),
            "update": (step,),
            "value": (state_index, action),
            "policy": (state_index, mask, np.zeros(action_count)),
        }
        for name in arguments.keys() & algorithm.rules.keys():
            learner.actor.age = 1
            yield name, (learner, *arguments[name])


def validate_rules(class_name: str, algorithm: Algorithm, learners: Any) -> None:
    """Call each rule in plain Python, to report errors before compiling. It modifies `learners`."""
    for field, flag in (("next_action", "on_policy"), ("opponent_action", "models_opponent")):
        if field in algorithm.update.__code__.co_names and not getattr(algorithm, flag):
            raise ValueError(f"The rule update of {class_name} reads {field}: declare {flag}=True")
    for name, arguments in sorted(_generate_calls(algorithm, learners), key=lambda call: call[0]):
        try:
            with np.errstate(all="ignore"), suppress(ArithmeticError, ValueError):
                result = algorithm.rules[name](*arguments)
                if name in ("act", "value") and not isinstance(result, int | float | np.number):
                    raise TypeError(f"it returned {result!r}, where one number is needed")
        except (LookupError, AttributeError, TypeError, NameError) as error:
            shapes = [f"{t}{getattr(arguments[0], t).shape}" for t in algorithm.tables]
            hint = _HINTS.get(getattr(error, "name", ""), f"its tables are {', '.join(shapes)}")
            raise ValueError(f"The rule {name} of {class_name} raised {error!r}; {hint}") from error
