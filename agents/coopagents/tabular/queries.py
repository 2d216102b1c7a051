"""Kernels that evaluate an algorithm's rules on given states, outside training."""

from typing import Any

import numpy as np

from coopagents.tabular import algorithm
from coopagents.tabular.exploration import act, get_action_values
from coopenvs.core.compiling import rule
from coopenvs.core.task import Array


@rule
def _fill_row(learner: Any, state: int, mask: Array, values: Array, probabilities: Array) -> None:
    (action_values,) = get_action_values(learner, state)
    for action in range(len(action_values)):
        values[action] = action_values[action]
    algorithm.policy(learner, state, mask, probabilities)


_fill_row_for_actor = algorithm.create_actor_hook(lambda _: _fill_row)


def evaluate_states(
    learners: Any, states: Array, ages: Array, masks: Array, values: Array, policies: Array
) -> None:
    """Fill `values` and `policies`, `[table, row, action]`, given `masks[table, row, action]`."""
    actor, table_count = learners.actors[0, 0], len(values) // len(learners.clocks)
    for table_index in range(len(values)):
        actor.table = table_index
        for row in range(len(states)):
            actor.age = ages[row]
            counters, mask = (
                learners.clocks[table_index // table_count],
                masks[table_index % len(masks), row],
            )
            state = np.uint32(states[row])
            _fill_row_for_actor(
                learners,
                actor,
                counters,
                state,
                mask,
                values[table_index, row],
                policies[table_index, row],
            )
    actor.table = 0


def select_actions(learners: Any, states: Array, ages: Array, masks: Array, actions: Array) -> None:
    """Fill `actions[row]` by the training policy of the first table."""
    actor = learners.actors[0, 0]
    for row in range(len(states)):
        actor.age = ages[row]
        actions[row] = act(learners, actor, learners.clocks[0], np.uint32(states[row]), masks[row])
