"""Action selection: greedy, ε-greedy, value-weighted and softmax."""

import math
from typing import Any

import numpy as np

from coopagents.tabular import algorithm, result_validation
from coopagents.tabular.settings import SOFTMAX, WEIGHTED
from coopenvs.core.compiling import rule
from coopenvs.core.randomness import below, uniform
from coopenvs.core.task import Array, Record

# Indexed by validity and added to a value, to avoid a branch.
_MASK_PENALTY = np.array([-np.inf, 0.0])


@rule
def _find_greedy(q_values: Array, mask: Array) -> tuple[int, float, bool]:
    """Return the first greedy valid action, its value, and whether another action ties."""
    best_action, best, second_best = 0, -np.inf, -np.inf
    for action in range(len(mask)):
        value = q_values[action] + _MASK_PENALTY[int(mask[action] != 0)]
        best_action = action if value > best else best_action
        runner_up = best if value > best else value
        second_best = runner_up if runner_up > second_best else second_best
        best = value if value > best else best
    return best_action, best, second_best == best


@rule
def maximum(q_values: Array, mask: Array) -> float:
    """Return the highest value among the valid actions."""
    return _find_greedy(q_values, mask)[1]


@rule
def argmax(q_values: Array, mask: Array) -> int:
    """Return the first valid action with the highest value."""
    return _find_greedy(q_values, mask)[0]


@rule
def draw(actor: Record, odds: Array, mask: Array) -> int:
    """Sample a valid action in proportion to `odds`, or uniformly if they are all 0."""
    total, choice = 0.0, -1
    for action in range(len(mask)):
        if mask[action]:
            total += odds[action]
            if uniform(actor) * total < odds[action]:  # a weighted draw in one pass
                choice = action
    return choice if choice >= 0 else sample_uniformly(actor, odds, mask, -np.inf)


@rule
def sample_uniformly(actor: Record, q_values: Array, mask: Array, min_value: float) -> int:
    """Sample a valid action with a value of at least `min_value`. Counting avoids branches."""
    count = 0
    for action in range(len(mask)):
        count += int((mask[action] != 0) & (q_values[action] >= min_value))
    remaining, choice = below(actor, count), 0
    for action in range(len(mask) - 1):
        remaining -= int((mask[action] != 0) & (q_values[action] >= min_value))
        choice += int(remaining >= 0)
    return choice


@rule
def _read_q_row(learner: Any, state: int) -> tuple[Array]:
    return (learner.q[state],)


@rule
def _compute_value_row(learner: Any, state: int) -> tuple[Array]:
    for action in range(len(learner.q_values)):
        learner.q_values[action] = result_validation.get_value(learner, state, action)
    return (learner.q_values,)


# The result is a 1-tuple, because a rule cannot return an array.
get_action_values = algorithm.create_algorithm_hook(
    lambda spec: _compute_value_row if spec.value else _read_q_row
)


@rule
def select_greedy_action(learner: Any, state: int, mask: Array) -> int:
    """Return the `argmax` of the values from the algorithm's `value` rule."""
    return argmax(get_action_values(learner, state)[0], mask)


@rule
def select_epsilon_greedy(learner: Any, state: int, mask: Array) -> int:
    """Return a greedy action, with random tie-breaking, or explore as `exploration` specifies."""
    actor, (q_values,) = learner.actor, get_action_values(learner, state)
    choice, best, tied = _find_greedy(q_values, mask)
    explores = uniform(actor) < learner.epsilon
    actor.will_explore = False
    if explores | tied | (learner.exploration == SOFTMAX):
        choice = -1
        if learner.exploration == SOFTMAX or (explores and learner.exploration == WEIGHTED):
            # With equal weights, this scale reproduces the scalar learner's probabilities.
            scale, softmax = len(learner.components), learner.exploration == SOFTMAX
            choice = sample_by_value(
                actor, q_values, mask, best, scale, softmax, learner.temperature
            )
        if choice < 0:
            choice = sample_uniformly(actor, q_values, mask, -np.inf if explores else best)
        actor.will_explore = q_values[choice] != best
    return choice


@rule
def _compute_sampling_weight(
    value: float, best: float, min_value: float, scale: int, softmax: bool, temperature: float
) -> float:
    if softmax:
        return 1.0 if value == best else math.exp(scale * (value - best) / temperature)
    return 0.0 if value == best else scale * (value - min_value) + 1


@rule
def sample_by_value(
    actor: Record,
    q_values: Array,
    mask: Array,
    best: float,
    scale: int,
    softmax: bool,
    temperature: float,
) -> int:
    """Sample by softmax, or a non-greedy action in proportion to Q - min Q + 1 (-1 if none)."""
    min_value, total, choice = np.inf, 0.0, -1
    for action in range(len(q_values)):
        if mask[action]:
            min_value = min(min_value, q_values[action])
    for action in range(len(q_values)):
        if mask[action]:
            weight = _compute_sampling_weight(
                q_values[action], best, min_value, scale, softmax, temperature
            )
            total += weight
            if uniform(actor) * total < weight:
                choice = action
    return choice


act = algorithm.create_actor_hook(
    lambda spec: result_validation.select_act(spec) or select_epsilon_greedy
)


def compute_greedy_policy(q_values: Array, masks: Array) -> Array:
    """Return greedy probabilities along the last axis, with ties split evenly."""
    values = np.where(masks, q_values, -np.inf)
    return _normalise_weights(values == values.max(axis=-1, keepdims=True))


def compute_exploration_policy(
    q_values: Array, masks: Array, exploration: int, epsilon: float, temperature: float, scale: int
) -> Array:
    """Return the probability that `select_epsilon_greedy` selects each action."""
    weights = masks
    if exploration in (WEIGHTED, SOFTMAX):
        best = np.where(masks, q_values, -np.inf).max(axis=-1, keepdims=True)
        min_value = np.where(masks, q_values, np.inf).min(axis=-1, keepdims=True)
        values = np.where(masks, q_values, min_value)
        safe_temperature = max(temperature, 1e-300)
        compute_weights = np.vectorize(_compute_sampling_weight, otypes=[float])
        weights = masks * compute_weights(
            values, best, min_value, scale, exploration == SOFTMAX, safe_temperature
        )
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, masks)
    exploration_rate = 1.0 if exploration == SOFTMAX else epsilon
    return (1 - exploration_rate) * compute_greedy_policy(
        q_values, masks
    ) + exploration_rate * _normalise_weights(weights)


def _normalise_weights(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)
