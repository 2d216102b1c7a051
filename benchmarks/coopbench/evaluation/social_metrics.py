"""Social metrics: measures of the joint outcome of several seats."""

from dataclasses import replace

import numpy as np

from coopenvs.core.outcome import Outcome
from coopenvs.core.task import Task

# Stored with each evaluation. Version 1, which has no such key, computed the equality of the
# seats' mean returns.
METRICS_VERSION = 2


def has_metrics(task: Task) -> bool:
    return len(task.seats) > 1 or type(task).metrics is not Task.metrics


def compute_metrics(task: Task, outcome: Outcome) -> dict[str, float]:
    """Return the task's metrics of undiscounted episodes, and social ones for several seats."""
    outcome = replace(outcome, returns=outcome.own_returns)
    social_metrics = {
        "efficiency": compute_efficiency(outcome),
        "equality": compute_equality(outcome.returns),
    }
    task_metrics = {name: float(value) for name, value in task.metrics(outcome).items()}
    return (social_metrics if len(task.seats) > 1 else {}) | task_metrics


def compute_efficiency(outcome: Outcome) -> float:
    """Return the total reward of all seats per round."""
    return float(outcome.returns.sum() / max(outcome.lengths.sum(), 1))


def compute_equality(returns: np.ndarray) -> float:
    """Return the mean over episodes of 1 - Gini coefficient, for `returns[episode, seat]`.

    The coefficient is normalised by the absolute returns, so it is in [0, 1] for any signs. It is
    0 for an episode whose returns are all 0.
    """
    seat_count = returns.shape[-1]
    rank_weights = 2 * np.arange(seat_count) - seat_count + 1
    absolute_sums = np.abs(returns).sum(axis=-1)
    normalisers = seat_count * np.where(absolute_sums == 0, 1, absolute_sums)
    return float(1 - np.mean(np.sort(returns) @ rank_weights / normalisers))
