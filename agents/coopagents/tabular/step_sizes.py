"""The step size `alpha`, which may depend on how often a pair has been visited."""

from functools import lru_cache
from typing import Any

import numpy as np

from coopagents.schedules import evaluate_schedule
from coopenvs.core.compiling import rule
from coopenvs.core.task import Array, Index

TABULATED_VISITS = 2**14


@rule
def step_size(learner: Any, state: Index, action: Index, component: int = 0) -> float:
    """Return the step size of a state-action pair at its current visit count."""
    schedule = learner.step_sizes[component]
    if schedule.power == 0:
        return evaluate_schedule(schedule, learner.clock)
    visits = learner.visits[state, action]
    if np.uint64(visits) < TABULATED_VISITS:
        return learner.visit_rates[component, np.uint64(visits)]
    return max(float(visits) ** -schedule.power, schedule.floor)


@rule
def visit(learner: Any, state: Index, action: Index) -> float:
    """Count a visit to a pair, and return the step size for it."""
    learner.visits[state, action] += 1
    return step_size(learner, state, action, 0)


def tabulate_step_sizes(step_sizes: Array) -> Array:
    """Return step sizes by `[component, visits]`. Powers are slow, and most counts are small."""
    rates = np.empty((len(step_sizes), TABULATED_VISITS))
    for row, schedule in zip(rates, step_sizes):
        if schedule.power:
            row[:] = _compute_step_sizes(float(schedule.power), float(schedule.floor))
    return rates


@lru_cache(maxsize=16)
def _compute_step_sizes(power: float, floor: float) -> Array:
    return np.maximum(np.arange(TABULATED_VISITS).clip(1).astype(float) ** -power, floor)
