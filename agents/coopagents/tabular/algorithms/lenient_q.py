"""Lenient multi-agent reinforcement learning (Wei and Luke 2016)."""

import math
from typing import Any

from coopagents.tabular import (
    VALUES,
    Algorithm,
    Number,
    Table,
    TabularAgent,
    Transition,
    maximum,
    visit,
)
from coopagents.tabular.exploration import sample_by_value, sample_uniformly
from coopenvs.core.compiling import rule
from coopenvs.core.randomness import uniform
from coopenvs.core.task import Array


@rule
def compute_mean_temperature(learner: Any, state: int, mask: Array) -> float:
    total, valid_count = 0.0, 0
    for action in range(len(mask)):
        total += learner.temperatures[state, action] * (mask[action] != 0)
        valid_count += mask[action] != 0
    return total / valid_count


@rule
def act(learner: Any, state: int, mask: Array) -> int:
    q, temperature = learner.q[state], compute_mean_temperature(learner, state, mask)
    if temperature < learner.min_temperature:
        return sample_uniformly(learner.actor, q, mask, maximum(q, mask))
    return sample_by_value(learner.actor, q, mask, maximum(q, mask), 1, True, temperature)


@rule
def update(learner: Any, step: Transition) -> None:
    q, temperature = learner.q[step.state], learner.temperatures[step.state, step.action]
    target = step.reward + step.discount * maximum(learner.q[step.next_state], step.next_mask)
    alpha, error = visit(learner, step.state, step.action), target - q[step.action]
    if learner.visits[step.state, step.action] == 1:
        q[step.action] = target
    elif error >= 0 or uniform(learner.actor) < -math.expm1(-1 / (learner.theta * temperature)):
        q[step.action] += alpha * error
    if not step.terminated:  # temperature diffuses back from the next state
        next_temperature = compute_mean_temperature(learner, step.next_state, step.next_mask)
        temperature += learner.diffusion * (next_temperature - temperature)
    learner.temperatures[step.state, step.action] = learner.decay * temperature


class LenientQ(TabularAgent):
    """Q-learning that tends to ignore negative TD errors of new pairs, as a partner may explore.

    Each pair has a temperature. A negative TD error is applied with probability `1 - exp(-1 /
    (theta * temperature))`. Actions are sampled by softmax at the state's mean temperature.

    Args:
        alpha: The step size: a number, a schedule or a `Visits`.
        gamma: The discount, or one for each action.
        temperature: The initial temperature of each pair.
        decay: The factor by which a visit multiplies the temperature.
        min_temperature: The mean temperature below which actions are greedy.
        theta: Higher values prolong the leniency.
        diffusion: The weight of the next state's mean temperature in a visit's update.
    """

    algorithm = Algorithm(
        settings={
            "alpha": 0.1,
            "gamma": 0.9,
            "temperature": Number(50.0, 1e-12),
            "decay": Number(0.995, 0, 1),
            "min_temperature": Number(2.0, 1e-12),
            "theta": Number(1e7, 1e-12),
            "diffusion": Number(0.1, 0, 1),
        },
        tables={"q": VALUES, "temperatures": Table("state", "action", initial="temperature")},
        update=update,
        act=act,
    )
