"""Korgaonkar's reward vectors (Korgaonkar 2006, 9): SARSA(λ) or Q(λ) for each component."""

from dataclasses import replace
from typing import Any

from coopagents.interface import EnvInterface
from coopagents.tabular import ALPHA, GAMMA, Algorithm, Transition, traces
from coopagents.tabular.exploration import select_greedy_action
from coopagents.tabular.settings import Weights
from coopagents.tabular.vectors import COMPONENT_VALUES, VectorAgent, compute_weighted_value
from coopenvs.core.compiling import rule

SETTINGS = {"alpha": ALPHA, "gamma": GAMMA, **traces.SETTINGS, "weights": Weights(None)}


@rule
def select_bootstrap_action(learner: Any, step: Transition) -> int:
    """Return the next action from which every component's target bootstraps."""
    if learner.on_policy:
        return int(step.next_action)
    if step.explored:
        traces.clear_traces(learner)
    return select_greedy_action(learner, step.next_state, step.next_mask)


@rule
def update(learner: Any, step: Transition) -> None:
    q, bootstrap_action = learner.q, select_bootstrap_action(learner, step)
    for component in range(len(learner.components)):
        target = (
            step.reward[component]
            + step.discount[component] * q[step.next_state, bootstrap_action, component]
        )
        learner.errors[component] = traces.apply_hysteresis(
            learner, target - q[step.state, step.action, component]
        )
    traces.propagate_errors(learner, step, step.action)


class RewardVector(VectorAgent):
    """Korgaonkar's learner: a table and trace for each reward component, and a weighted sum.

    It takes `QLearning`'s settings and `VectorAgent`'s.

    Args:
        on_policy: Whether to update as `Sarsa` does, or as `QLearning`.
    """

    algorithm = Algorithm(
        settings=SETTINGS | {"on_policy": True},
        tables={"q": COMPONENT_VALUES, **traces.TABLES},
        update=update,
        value=compute_weighted_value,
        vector_reward=True,
    )
    _variants = algorithm, replace(algorithm, on_policy=True)

    @property
    def _active_algorithm(self) -> Algorithm:
        if self.algorithm is not self._variants[0]:  # a subclass overrides it
            return self.algorithm
        return self._variants[self._config.data["on_policy"]]

    def _check_env(self, env: Any, interface: EnvInterface) -> None:
        super()._check_env(env, interface)
        if not (interface.components or self.algorithm.models_opponent):
            raise ValueError(
                "RewardVector needs vector rewards: make the environment with vector_reward=True, "
                "or use one with a reward_space"
            )
