"""User-defined rules to compare with the built-in ones. The learner is the manual's example."""

from typing import Any, NamedTuple

import numpy as np

from coopagents.tabular import ALPHA, GAMMA, VALUES, Algorithm, TabularAgent, argmax, visit
from coopenvs.core.randomness import chance


def update(learner: Any, step: Any) -> None:
    q, other = learner.q1, learner.q2
    if chance(learner.actor, 0.5):
        q, other = other, q
    best = argmax(q[step.next_state], step.next_mask)
    target = step.reward + step.discount * other[step.next_state, best]
    alpha = visit(learner, step.state, step.action)
    q[step.state, step.action] += alpha * (target - q[step.state, step.action])


def value(learner: Any, state: int, action: int) -> float:
    return (learner.q1[state, action] + learner.q2[state, action]) / 2


class DoubleQ(TabularAgent):
    algorithm = Algorithm(
        settings={"alpha": ALPHA, "gamma": GAMMA},
        tables={"q1": VALUES, "q2": VALUES},
        update=update,
        value=value,
    )


class WorstOff(NamedTuple):
    """A reward rule that moves each seat's reward towards the lowest."""

    weight: float = 0.5

    def share(self, rewards: np.ndarray, memory: np.ndarray) -> None:
        lowest = rewards[0]
        for seat in range(len(rewards)):
            lowest = min(lowest, rewards[seat])
        for seat in range(len(rewards)):
            rewards[seat] += self.weight * (lowest - rewards[seat])
