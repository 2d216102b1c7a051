"""Sterne's rule for mazes (Sterne 2002, 4.5), where the reward is always 1."""

from typing import Any

from coopagents.tabular import Algorithm, Number, TabularAgent, Transition, episodic
from coopenvs.core.compiling import rule


@rule
def update(learner: Any, step: Transition) -> None:
    episodic.record_transition(learner, step)
    if step.ended:
        q, bootstrap_value = learner.q, episodic.compute_bootstrap_value(learner, step)
        while learner.actor.entry_count:
            pair = episodic.pop_pair(learner)
            reward, trace = episodic.compute_reward_and_trace(learner, pair, bootstrap_value)
            learner.visits[pair.state, pair.action] += 1
            q[pair.state, pair.action] = max(q[pair.state, pair.action], trace * reward)


class MaxTrace(TabularAgent):
    """Sterne's rule for mazes, `Q = max(Q, e r)`: it keeps the shortest path found.

    Args:
        decay: The decay of the trace `e` per step.
    """

    algorithm = Algorithm(
        settings={"decay": Number(0.9, 0, 1)}, tables=episodic.TABLES, update=update
    )
