"""Joint-action learning (Claus and Boutilier 1998), as Korgaonkar (2006, 11.2) proposes."""

from dataclasses import replace
from typing import Any

import numpy as np

from coopagents.tabular import Algorithm, Table, Transition, traces
from coopagents.tabular.algorithms.reward_vector import (
    SETTINGS,
    RewardVector,
    select_bootstrap_action,
)
from coopagents.tabular.vectors import get_weight
from coopenvs.core.compiling import rule
from coopenvs.core.task import Array

PRIOR = 1e-9  # a pseudo-count, so that opponent actions are uniform until one is observed


@rule
def compute_expected_value(learner: Any, state: int, action: int, component: int) -> float:
    """Return one component of the value of `action`, averaged over the opponent's actions."""
    action_count, total, total_count = len(learner.q_values), 0.0, 0.0
    for opponent_action in range(action_count):
        count = PRIOR
        for agent_action in range(action_count):
            count += learner.visits[state, agent_action * action_count + opponent_action]
        total += count * learner.q[state, action * action_count + opponent_action, component]
        total_count += count
    return total / total_count


@rule
def value(learner: Any, state: int, action: int) -> float:
    total = 0.0
    for component in range(len(learner.components)):
        total += get_weight(learner, component) * compute_expected_value(
            learner, state, action, component
        )
    return total


@rule
def update(learner: Any, step: Transition) -> None:
    bootstrap_action = select_bootstrap_action(learner, step)
    joint_action = step.action * len(step.next_mask) + step.opponent_action
    for component in range(len(learner.components)):
        next_value = compute_expected_value(learner, step.next_state, bootstrap_action, component)
        error = (
            step.reward[component]
            + step.discount[component] * next_value
            - learner.q[step.state, joint_action, component]
        )
        learner.errors[component] = traces.apply_hysteresis(learner, error)
    traces.propagate_errors(learner, step, joint_action)


class OpponentModel(RewardVector):
    """Counts the opponent's actions in each state, and acts on joint-action values.

    It reads the opponent's action from `info["other_action"]`, takes scalar or vector rewards, and
    updates as `QLearning` does unless `on_policy`.
    """

    algorithm = Algorithm(
        settings=SETTINGS | {"on_policy": False},
        tables={
            "q": Table("state", "pair", "component", initial="initial"),
            "visits": Table("state", "pair", dtype=np.int64),
            **traces.TABLES,
        },
        update=update,
        value=value,
        vector_reward=True,
        models_opponent=True,
    )
    _variants = algorithm, replace(algorithm, on_policy=True)

    def _estimate_opponent_policy(self, states: Any = slice(None)) -> Array:
        visits = self._tables["visits"][:, :, states]
        counts = (
            visits.reshape(*visits.shape[:3], self._layout.action_count, -1).sum(axis=3) + PRIOR
        )
        return counts / counts.sum(axis=-1, keepdims=True)

    def _get_component_values(self) -> Array:
        q, action_count = self._tables["q"], self._layout.action_count
        return np.einsum(
            "rtsaoc,rtso->rtsac",
            q.reshape(*q.shape[:3], action_count, action_count, -1),
            self._estimate_opponent_policy(),
        )

    @property
    def opponent(self) -> Array:
        """The estimated probability of each opponent action, shaped like `q`."""
        return self._squeeze_axes(self._estimate_opponent_policy())

    def predict_opponent(self, observation: Any) -> Any:
        """Return the most probable opponent action, for an observation or a batch."""
        states, _ = self._encode_observations("predict_opponent()", observation, None)
        predicted = self._estimate_opponent_policy(states.ravel())[0, 0].argmax(axis=-1)
        return self._encoder.action_values[predicted if states.ndim else predicted[0]]
