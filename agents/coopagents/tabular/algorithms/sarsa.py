"""SARSA (Rummery and Niranjan 1994; Sutton and Barto 2018, 6.4), and SARSA(λ) (12.7)."""

from dataclasses import replace
from typing import Any

from coopagents.tabular import Transition, traces, visit
from coopagents.tabular.algorithms.q_learning import QLearning
from coopenvs.core.compiling import rule


@rule
def compute_td_error(learner: Any, step: Transition) -> float:
    q = learner.q
    target = step.reward + step.discount * q[step.next_state, step.next_action]
    return traces.apply_hysteresis(learner, target - q[step.state, step.action])


@rule
def update(learner: Any, step: Transition) -> None:
    alpha = visit(learner, step.state, step.action)
    learner.q[step.state, step.action] += alpha * compute_td_error(learner, step)


@rule
def update_with_traces(learner: Any, step: Transition) -> None:
    learner.errors[0] = compute_td_error(learner, step)
    traces.propagate_errors(learner, step, step.action)


class Sarsa(QLearning):
    """Learns the values of the policy that it follows, including its exploration."""

    algorithm = replace(QLearning.algorithm, update=update, on_policy=True)
    _variants = (
        algorithm,
        replace(QLearning._variants[1], update=update_with_traces, on_policy=True),
    )
