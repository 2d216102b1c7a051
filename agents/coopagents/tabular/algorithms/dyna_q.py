"""Dyna-Q (Sutton 1990; Sutton and Barto 2018, 8.2): Korgaonkar's (2006, 11) model learning."""

from typing import Any

import numpy as np

from coopagents.tabular import ALPHA, GAMMA, Algorithm, Table, Transition, Whole, step_size
from coopagents.tabular.exploration import select_greedy_action
from coopagents.tabular.settings import Weights
from coopagents.tabular.vectors import COMPONENT_VALUES, VectorAgent, compute_weighted_value
from coopenvs.core.compiling import rule
from coopenvs.core.randomness import uniform
from coopenvs.core.task import Array


@rule
def apply_backup(learner: Any, state: int, action: int) -> None:
    """Apply the Q-learning update to the model's outcome for `state` and `action`."""
    q, next_state = learner.q, learner.next_states[state, action]
    greedy = select_greedy_action(learner, next_state, learner.masks[next_state])
    learner.visits[state, action] += 1
    for component in range(len(learner.components)):
        discount = learner.discounts[action, component] * learner.goes_on[state, action]
        target = (
            learner.rewards[state, action, component] + discount * q[next_state, greedy, component]
        )
        alpha = step_size(learner, state, action, component)
        q[state, action, component] += alpha * (target - q[state, action, component])


@rule
def update(learner: Any, step: Transition) -> None:
    state, action, tried_count = step.state, step.action, learner.tried_count
    if not learner.visits[state, action] and tried_count[0] < len(learner.tried):
        learner.tried[tried_count[0], 0], learner.tried[tried_count[0], 1] = state, action
        tried_count[0] += 1
    learner.next_states[state, action] = step.next_state
    learner.goes_on[state, action] = not step.terminated
    for component in range(len(learner.components)):
        learner.rewards[state, action, component] = step.reward[component]
    if not step.terminated:
        for next_action in range(len(step.next_mask)):
            learner.masks[step.next_state, next_action] = step.next_mask[next_action]
    apply_backup(learner, state, action)
    for _ in range(learner.planning):
        pair = learner.tried[int(uniform(learner.actor) * tried_count[0])]
        apply_backup(learner, pair[0], pair[1])


class DynaQ(VectorAgent):
    """Q-learning that stores each pair's last outcome as a model, and plans with it.

    It takes scalar or vector rewards. A planning update counts as a visit, so the default step size
    averages over the outcomes of a stochastic task.

    Args:
        alpha: The step size: a number, a schedule or a `Visits`.
        gamma: The discount.
        planning: The number of planning updates after each real step.
    """

    algorithm = Algorithm(
        settings={
            "alpha": ALPHA,
            "gamma": GAMMA,
            "planning": Whole(20, 0, 10_000),
            "weights": Weights(None),
        },
        tables={
            "q": COMPONENT_VALUES,
            "rewards": Table("state", "action", "component"),
            "next_states": Table("state", "action", dtype=np.uint32),
            "goes_on": Table("state", "action", dtype=bool),
            "masks": Table("state", "action", dtype=np.int8),
            "tried": Table("state_action", 2, dtype=np.uint32),
            "tried_count": Table(1, dtype=np.uint32),
        },
        update=update,
        value=compute_weighted_value,
        vector_reward=True,
    )

    def _check_tables(self) -> None:
        states, actions = self._tables["visits"].shape[2:]
        tried: Array = self._tables["tried"]
        if (
            max(self._tables["next_states"].max(), tried[..., 0].max()) >= states
            or tried[..., 1].max() >= actions
            or self._tables["tried_count"].max() > states * actions
        ):
            raise ValueError("DynaQ's model names a state or an action that does not exist")
