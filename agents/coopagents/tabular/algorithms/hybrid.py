"""Sterne's hybrid of Monte Carlo and eligibility traces (Sterne 2002, 2.4.9)."""

from typing import Any

from coopagents.tabular import Algorithm, Choice, Number, TabularAgent, Transition, episodic, visit
from coopenvs.core.compiling import rule

# The two usable interpretations of the thesis's formula.
READINGS = ("scaled-step", "scaled-target")
SCALED_STEP = 0


@rule
def update(learner: Any, step: Transition) -> None:
    episodic.record_transition(learner, step)
    if step.ended:
        q, bootstrap_value = learner.q, episodic.compute_bootstrap_value(learner, step)
        while learner.actor.entry_count:
            pair = episodic.pop_pair(learner)
            reward, trace = episodic.compute_reward_and_trace(learner, pair, bootstrap_value)
            alpha, old_value = visit(learner, pair.state, pair.action), q[pair.state, pair.action]
            if learner.reading == SCALED_STEP:
                q[pair.state, pair.action] += alpha * trace * (reward - old_value)
            else:
                q[pair.state, pair.action] += alpha * (trace * reward - old_value)


class Hybrid(TabularAgent):
    """Sterne's learner, which updates at the end of each episode.

    Each pair moves towards the reward `r` since its last visit, weighted by a trace `e` that decays
    with every later step.

    Args:
        alpha: A number, a schedule or a `Visits`.
        decay: The trace decay per step. With 1, the update is `α (r - Q)`.
        reading: `"scaled-step"` for `α e (r - Q)`, or `"scaled-target"` for `α (e r - Q)`.
    """

    algorithm = Algorithm(
        settings={
            "alpha": 0.1,
            "decay": Number(0.9, 0, 1),
            "reading": Choice(READINGS[0], READINGS),
        },
        tables=episodic.TABLES,
        update=update,
    )
