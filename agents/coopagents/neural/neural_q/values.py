"""A network for Q(s, a): the search for the greedy action, and the gradient of the squared error.

A continuous action is an input of the last hidden layer, with weights stored after the layers'. The
earlier layers therefore run once per observation, however many actions are evaluated, and the
gradient with respect to the action has a closed form. Discrete actions have an output for each
action and head.
"""

from typing import NamedTuple

import numpy as np

from coopagents.neural.inputs import SparseInputs
from coopagents.neural.network import (
    CHUNK_SIZE,
    ONE,
    ZERO,
    Network,
    add_scaled,
    apply_relu,
    compute_first_layer,
    compute_next_layer,
    run_backward_pass,
)
from coopenvs.core.compiling import mark_vectorised, rule
from coopenvs.core.randomness import below, uniform
from coopenvs.core.task import Array, Record

NO_SEARCH, FROM_FIXED_STARTS, FROM_RANDOM_STARTS = range(3)


class ActionSearch(NamedTuple):
    """The parameters and buffers of the search for the greedy action.

    Attributes:
        axes: One element for each action dimension. A tuple's length is a compile-time constant, so
            loops over it are unrolled.
        head_weights: The weight of each reward component.
        starts: `[start, axis]`: the fixed starting actions.
        step_sizes: The size of each step of the gradient ascent.
        candidate: A buffer for one action.
    """

    axes: tuple[int, ...]
    head_weights: Array
    starts: Array
    step_sizes: Array
    candidate: Array
    streams: Array


def generate_fixed_starts(start_count: int, action_size: int) -> Array:
    """Return `[start, axis]` in [-1, 1]: the centre, then Roberts's low-discrepancy sequence."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (action_size + 1))
    points = 0.5 + np.outer(np.arange(start_count), ratio ** -np.arange(1.0, action_size + 1))
    return (points % 1 * 2 - 1).astype(np.float32)


@rule
def _compute_features(network: Network, weights: Array, inputs: SparseInputs, rows: Array) -> None:
    """Compute the last hidden layer's pre-activations, without the action's contribution."""
    compute_first_layer(network, weights, inputs, rows)
    for layer in range(1, len(network.widths) - 2):
        compute_next_layer(network, weights, layer, len(rows))


@rule
def _add_action_input(features: Array, action_weights: Array, action: Array, width: int) -> None:
    for axis in range(len(action_weights) // width):
        add_scaled(features, action[axis], action_weights[axis * width :], width)


@rule
def _compute_preactivation(
    search: ActionSearch, features: Array, action_weights: Array, action: Array, unit: int
) -> float:
    preactivation = features[unit]
    for axis in range(len(search.axes)):
        preactivation += action[axis] * action_weights[axis, unit]
    return preactivation


@rule
def _maximise_action(
    search: ActionSearch,
    features: Array,
    action_weights: Array,
    unit_weights: Array,
    is_random: bool,
    action: Array,
) -> None:
    """Fill `action` by gradient ascent from the best starting action.

    `unit_weights` is the output weight of each hidden unit, summed with `head_weights`.
    """
    action_size, width = len(search.axes), action_weights.shape[1]
    candidate, best_value = search.candidate, -np.inf
    for start in range(len(search.starts)):
        for axis in range(action_size):
            candidate[axis] = (
                2 * uniform(search.streams[0]) - 1 if is_random else search.starts[start, axis]
            )
        value = ZERO
        for unit in range(width):
            value += unit_weights[unit] * apply_relu(
                _compute_preactivation(search, features, action_weights, candidate, unit)
            )
        for axis in range(action_size):
            action[axis] = candidate[axis] if value > best_value else action[axis]
        best_value = max(best_value, value)
    # Steps follow the gradient's sign, so they do not depend on the scale of the rewards, and an
    # action at one bound still moves on the other axes. The first step is the starts' spacing.
    for step in range(len(search.step_sizes)):
        for axis in range(action_size):
            candidate[axis] = action[axis]
        for axis in range(action_size):
            gradient = ZERO
            for unit in range(width):
                unit_gradient = unit_weights[unit] * action_weights[axis, unit]
                gradient += (
                    unit_gradient
                    if _compute_preactivation(search, features, action_weights, candidate, unit)
                    > ZERO
                    else ZERO
                )
            action[axis] = min(
                max(candidate[axis] + np.sign(gradient) * search.step_sizes[step], -ONE), ONE
            )


@rule
def _find_best_action(outputs: Array, head_weights: Array, mask: Array) -> int:
    best_value, best_action = -np.inf, 0
    for action in range(len(mask)):
        value = 0.0
        for head in range(len(head_weights)):
            value += head_weights[head] * outputs[action * len(head_weights) + head]
        if mask[action] and value > best_value:
            best_value, best_action = value, action
    return best_action


@rule
def _sample_random_action(stream: Record, mask: Array, action: Array) -> None:
    legal_count = 0
    for axis in range(len(action)):
        action[axis] = 2 * uniform(stream) - 1
    for index in range(len(mask)):
        legal_count += int(mask[index] != 0)
        if mask[index] and below(stream, legal_count) == 0:
            action[0] = index


@mark_vectorised
def select_actions(
    network: Network,
    weights: Array,
    inputs: SparseInputs,
    masks: Array,
    search: ActionSearch,
    mode: int,
    epsilon: float,
    jobs: tuple[Array, Array, Array],
    actions: Array,
    values: Array,
) -> None:
    """Fill `actions[index]` and `values[index]` for each job.

    `jobs` is the arrays `(rows, indices, network_indices)`. With probability `epsilon`, an action
    is then replaced by a random one.
    """
    width, head_count, action_count = network.widths[-2], len(search.head_weights), masks.shape[1]
    start = 0
    unit_weights = network.gradients[0][0]  # scratch space: the input layer's gradients are unused
    while start < len(jobs[0]):
        stop = start + 1
        while stop < min(start + CHUNK_SIZE, len(jobs[0])) and jobs[2][stop] == jobs[2][start]:
            stop += 1
        rows, indices = jobs[0][start:stop], jobs[1][start:stop]
        network_weights = weights[jobs[2][start]]
        _compute_features(network, network_weights, inputs, rows)
        if not action_count:
            output_weights, action_weights = (
                network_weights[network.offsets[-2] :],
                network_weights[network.offsets[-1] :],
            )
            for unit in range(width):
                unit_weights[unit] = 0
                for head in range(head_count):
                    unit_weights[unit] += (
                        search.head_weights[head] * output_weights[unit * head_count + head]
                    )
            weights_by_axis = action_weights.reshape(len(search.axes), width)
            for index in range(len(rows)):
                features, action = network.activations[-2, index], actions[indices[index]]
                if mode != NO_SEARCH:
                    _maximise_action(
                        search,
                        features,
                        weights_by_axis,
                        unit_weights,
                        mode == FROM_RANDOM_STARTS,
                        action,
                    )
                _add_action_input(features, action_weights, action, width)
        compute_next_layer(network, network_weights, len(network.widths) - 2, len(rows))
        for index in range(len(rows)):
            outputs, action = network.activations[-1, index], actions[indices[index]]
            if action_count and mode != NO_SEARCH:
                action[0] = _find_best_action(outputs, search.head_weights, masks[rows[index]])
            offset = int(action[0]) * head_count if action_count else 0
            for head in range(head_count):
                values[indices[index], head] = outputs[offset + head]
            if epsilon and uniform(search.streams[0]) < epsilon:
                _sample_random_action(search.streams[0], masks[rows[index]], action)
        start = stop


@mark_vectorised
def add_gradient(
    network: Network,
    weights: Array,
    gradient: Array,
    inputs: SparseInputs,
    actions: Array,
    batch_rows: Array,
    targets: Array,
    sample_weight: float,
) -> None:
    """Add the gradient of `sample_weight * (Q(s, a) - target)²` for each of `batch_rows`."""
    width, head_count = network.widths[-2], targets.shape[1]
    action_weights, action_weight_gradient = (
        weights[network.offsets[-1] :],
        gradient[network.offsets[-1] :],
    )
    for start in range(0, len(batch_rows), CHUNK_SIZE):
        rows = batch_rows[start : start + CHUNK_SIZE]
        _compute_features(network, weights, inputs, rows)
        for index in range(len(rows)):
            _add_action_input(
                network.activations[-2, index], action_weights, actions[rows[index]], width
            )
        compute_next_layer(network, weights, len(network.widths) - 2, len(rows))
        for index in range(len(rows)):
            outputs, deltas = network.activations[-1, index], network.gradients[-1, index]
            offset = 0 if len(action_weights) else int(actions[rows[index], 0]) * head_count
            for output in range(network.widths[-1]):
                deltas[output] = 0
            for head in range(head_count):
                error = outputs[offset + head] - targets[start + index, head]
                deltas[offset + head] = 2 * sample_weight * error
        run_backward_pass(network, weights, inputs, rows, gradient)
        for index in range(len(rows)):
            action, deltas = actions[rows[index]], network.gradients[-2, index]
            for axis in range(len(action_weights) // width):
                add_scaled(action_weight_gradient[axis * width :], action[axis], deltas, width)
