"""Win or learn fast, with policy hill-climbing (Bowling and Veloso 2002, tables 5 and 6)."""

from typing import Any

import numpy as np

from coopagents.schedules import Visits
from coopagents.tabular import (
    VALUES,
    Algorithm,
    Number,
    Table,
    TabularAgent,
    Transition,
    argmax,
    draw,
    maximum,
    visit,
)
from coopagents.tabular.exploration import sample_uniformly
from coopenvs.core.compiling import rule
from coopenvs.core.randomness import uniform
from coopenvs.core.task import Array


@rule
def policy(learner: Any, state: int, mask: Array, probabilities: Array) -> None:
    """Fill `probabilities` with the state's policy, renormalised over the valid actions."""
    total, valid_count = 0.0, 0
    for action in range(len(mask)):
        total += learner.pi[state, action] * (mask[action] != 0)
        valid_count += mask[action] != 0
    for action in range(len(mask)):
        probability = learner.pi[state, action] / total if total > 0 else 1 / valid_count
        probabilities[action] = probability * (mask[action] != 0)


@rule
def act(learner: Any, state: int, mask: Array) -> int:
    for action in range(len(mask)):
        learner.mask[action] = mask[action]
    if uniform(learner.actor) < learner.epsilon:
        return sample_uniformly(learner.actor, learner.q[state], mask, -np.inf)
    return draw(learner.actor, learner.pi[state], mask)


@rule
def update(learner: Any, step: Transition) -> None:
    q, pi, mean_pi = learner.q[step.state], learner.pi[step.state], learner.mean_pi[step.state]
    target = step.reward + step.discount * maximum(learner.q[step.next_state], step.next_mask)
    q[step.action] += visit(learner, step.state, step.action) * (target - q[step.action])

    policy(learner, step.state, learner.mask, pi)
    visits, other_action_count, advantage = 0, -1, 0.0
    for action in range(len(q)):
        visits += learner.visits[step.state, action]
        other_action_count += learner.mask[action] != 0
    for action in range(len(q)):
        mean_pi[action] += (pi[action] - mean_pi[action]) / visits
        advantage += (pi[action] - mean_pi[action]) * q[action]

    delta = learner.delta / (1 + visits / learner.delta_halves)
    delta *= 1.0 if advantage > 0 else learner.losing
    greedy_action = argmax(q, learner.mask)
    for action in range(len(q)):
        if action != greedy_action and learner.mask[action]:
            shift = min(pi[action], delta / other_action_count)
            pi[action] -= shift
            pi[greedy_action] += shift


class WoLFPHC(TabularAgent):
    """Moves a mixed policy towards its best action: slowly when winning, faster when losing.

    It is winning while its policy beats its own average policy. Its `policy` is the mixed one.

    Args:
        alpha: The step size of the values: a number, a schedule or a `Visits`.
        gamma: The discount, or one for each action.
        epsilon: The probability of a uniformly random action.
        delta: The step size of the policy when winning, at a state's first visit.
        delta_halves: That step is divided by `1 + visits / delta_halves`.
        losing: The factor applied to that step when losing.
    """

    algorithm = Algorithm(
        settings={
            "alpha": Visits(0.6, floor=0.01),
            "gamma": 0.95,
            "epsilon": 0.05,
            "delta": Number(0.01, 0, 1),
            "delta_halves": Number(200.0, 1e-9),
            "losing": Number(4.0, 0),
        },
        tables={
            "q": VALUES,
            "pi": Table("state", "action", initial="uniform"),
            "mean_pi": Table("state", "action"),
            "mask": Table("action", dtype=np.int8, scratch=True),  # the mask of the last action
        },
        update=update,
        act=act,
        policy=policy,
    )
