"""First-visit Monte Carlo control (Sutton and Barto 2018, 5.4)."""

from typing import Any

from coopagents.tabular import ALPHA, GAMMA, Algorithm, TabularAgent, Transition, episodic, visit
from coopenvs.core.compiling import rule


@rule
def update(learner: Any, step: Transition) -> None:
    episodic.record_transition(learner, step)
    if step.ended:
        q, discounted_return = learner.q, episodic.compute_bootstrap_value(learner, step)
        while learner.actor.entry_count:
            pair = episodic.pop_pair(learner)
            discounted_return = pair.reward + pair.discount * discounted_return
            alpha = visit(learner, pair.state, pair.action)
            q[pair.state, pair.action] += alpha * (discounted_return - q[pair.state, pair.action])


class MonteCarlo(TabularAgent):
    """At an episode's end, moves each pair towards the return that followed its first visit.

    Args:
        alpha: A number, a schedule or a `Visits`. `Visits(1)` is the sample average.
        gamma: The discount, or one for each action.
    """

    algorithm = Algorithm(
        settings={"alpha": ALPHA, "gamma": GAMMA}, tables=episodic.TABLES, update=update
    )
