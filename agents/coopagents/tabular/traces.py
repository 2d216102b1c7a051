"""Sparse eligibility traces (Sutton and Barto 2018, chapter 12)."""

import math
from typing import Any

import numpy as np

from coopagents.tabular.algorithm import Table
from coopagents.tabular.settings import Choice, ComponentFractions, Number
from coopagents.tabular.step_sizes import step_size
from coopenvs.core.compiling import rule
from coopenvs.core.task import Array, Index

MIN_TRACE = 1e-6  # smaller traces are dropped, so an update costs only the active ones
ACCUMULATING = 1
SETTINGS = {
    "lam": ComponentFractions(0.0),
    "trace": Choice("replacing", ("replacing", "accumulating")),
    "hysteresis": Number(1.0, 0, 1),
}
TABLES = {
    "errors": Table("component", scratch=True),
    "traced": Table("trace", 2, dtype=np.int64, scratch=True),  # the state and action
    "traces": Table("trace", "component", scratch=True),
}


def count_trace_slots(gamma: Any, lam: Any, max_count: int) -> int:
    decay = float(np.max(np.multiply(gamma, lam)))
    if decay == 1:
        return max_count
    # An accumulated trace is at most 1 / (1 - decay), and falls below MIN_TRACE in this many steps.
    return min(max_count, 3 + int(math.log(MIN_TRACE * (1 - decay), max(decay, MIN_TRACE))))


@rule
def apply_hysteresis(learner: Any, error: float) -> float:
    """Return the TD `error`, scaled by `hysteresis` if negative (Matignon et al. 2007)."""
    hysteresis = learner.hysteresis
    return error if hysteresis == 1 else error * (1 + (hysteresis - 1) * (error < 0))


@rule
def clear_traces(learner: Any) -> None:
    learner.actor.entry_count = 0


@rule
def _increment_trace(learner: Any, state: Index, action: Index) -> None:
    actor, traced, traces, slot = learner.actor, learner.traced, learner.traces, 0
    while slot < actor.entry_count and (traced[slot, 0] != state or traced[slot, 1] != action):
        slot += 1
    accumulates = learner.trace == ACCUMULATING and slot < actor.entry_count
    actor.entry_count = max(actor.entry_count, slot + 1)
    traced[slot, 0], traced[slot, 1] = state, action
    for component in range(len(learner.components)):
        traces[slot, component] = traces[slot, component] + 1 if accumulates else 1.0


@rule
def _add_to_q(q: Array, state: Index, action: Index, component: int, delta: float) -> None:
    if q.ndim == 2:
        q[state, action] += delta
    else:
        q[state, action, component] += delta


@rule
def propagate_errors(learner: Any, step: Any, column: int) -> None:
    """Visit `q[step.state, column]`, and apply `learner.errors` to every pair with a trace."""
    learner.visits[step.state, column] += 1
    _increment_trace(learner, step.state, column)
    traced, traces, active_count = learner.traced, learner.traces, 0
    for slot in range(learner.actor.entry_count):
        state, action, max_trace = np.uint64(traced[slot, 0]), np.uint64(traced[slot, 1]), 0.0
        for component in range(len(learner.components)):
            trace, alpha = traces[slot, component], step_size(learner, state, action, component)
            _add_to_q(
                learner.q, state, action, component, alpha * learner.errors[component] * trace
            )
            trace *= learner.discounts[step.action, component] * learner.lam[component]
            traces[active_count, component] = trace
            max_trace = max(max_trace, trace)
        traced[active_count, 0], traced[active_count, 1] = state, action
        active_count += int(max_trace >= MIN_TRACE)
    learner.actor.entry_count = 0 if step.ended else active_count
