"""Q-learning (Watkins 1989; Sutton and Barto 2018, 6.5), and Watkins's Q(λ) (12.10)."""

from dataclasses import replace
from typing import Any

from coopagents.tabular import (
    ALPHA,
    GAMMA,
    Algorithm,
    TabularAgent,
    Transition,
    maximum,
    traces,
    visit,
)
from coopenvs.core.compiling import rule


@rule
def compute_td_error(learner: Any, step: Transition) -> float:
    q = learner.q
    target = step.reward + step.discount * maximum(q[step.next_state], step.next_mask)
    return traces.apply_hysteresis(learner, target - q[step.state, step.action])


@rule
def update(learner: Any, step: Transition) -> None:
    alpha = visit(learner, step.state, step.action)
    learner.q[step.state, step.action] += alpha * compute_td_error(learner, step)


@rule
def update_with_traces(learner: Any, step: Transition) -> None:
    learner.errors[0] = compute_td_error(learner, step)
    if step.explored:
        # Later rewards do not evaluate the greedy policy's earlier actions.
        traces.clear_traces(learner)
    traces.propagate_errors(learner, step, step.action)


class QLearning(TabularAgent):
    """Learns the greedy policy's values after every step; with `lam`, Watkins's Q(λ).

    Args:
        alpha: The step size: a number, a schedule or a `Visits`.
        gamma: The discount, or one for each action.
        lam: The trace decay λ.
        trace: `"replacing"` or `"accumulating"`.
        hysteresis: The fraction of `alpha` that applies to a negative TD error.
    """

    algorithm = Algorithm(
        settings={"alpha": ALPHA, "gamma": GAMMA, **traces.SETTINGS}, update=update
    )
    _variants = (
        algorithm,
        replace(algorithm, tables={**algorithm.tables, **traces.TABLES}, update=update_with_traces),
    )

    @property
    def _active_algorithm(self) -> Algorithm:
        one_step, with_traces = self._variants
        if self.algorithm is not one_step:  # a subclass overrides it
            return self.algorithm
        return with_traces if self._config.data["lam"] else one_step
