"""Records an episode's state-action pairs, for algorithms that update at its end."""

from typing import Any

import numpy as np

from coopagents.tabular.algorithm import VALUES, Table
from coopagents.tabular.exploration import maximum
from coopenvs.core.compiling import create_record_dtype, rule
from coopenvs.core.task import Record

# A pair visited in this episode. Memory use depends on the pair count, not the episode length.
VISIT_DTYPE = create_record_dtype(
    ("state", np.uint32),
    ("action", np.uint32),
    ("last_age", np.int64),
    ("reward", np.float64),  # discounted, from its first visit until the next new pair
    ("discount", np.float64),  # the product of the discounts over the same steps
    ("return_before", np.float64),  # the episode's reward before the last visit
)
TABLES = {
    "q": VALUES,
    "slots": Table("state", "action", dtype=np.int32, scratch=True),  # 1 + index in `visited`
    # In the order of first visits.
    "visited": Table("state_action", dtype=VISIT_DTYPE, scratch=True),
    "episode_return": Table(1, scratch=True),
}


@rule
def record_transition(learner: Any, step: Any) -> None:
    actor, slots, visited = learner.actor, learner.slots, learner.visited
    if actor.age == 1:
        learner.episode_return[0] = 0.0
    if not slots[step.state, step.action]:
        new_pair = visited[actor.entry_count]
        new_pair.state, new_pair.action, new_pair.reward, new_pair.discount = (
            step.state,
            step.action,
            0.0,
            1.0,
        )
        actor.entry_count += 1
        slots[step.state, step.action] = actor.entry_count
    pair, newest_pair = visited[slots[step.state, step.action] - 1], visited[actor.entry_count - 1]
    pair.last_age, pair.return_before = actor.age, learner.episode_return[0]
    learner.episode_return[0] += step.reward
    newest_pair.reward += newest_pair.discount * step.reward
    newest_pair.discount *= step.discount


@rule
def compute_bootstrap_value(learner: Any, step: Any) -> float:
    """Return the greedy value of the next state after a truncation, or 0 after a termination."""
    return 0.0 if step.terminated else maximum(learner.q[step.next_state], step.next_mask)


@rule
def pop_pair(learner: Any) -> Record:
    """Remove and return the pair with the latest first visit."""
    learner.actor.entry_count -= 1
    pair = learner.visited[learner.actor.entry_count]
    learner.slots[pair.state, pair.action] = 0
    return pair


@rule
def compute_reward_and_trace(
    learner: Any, pair: Record, bootstrap_value: float
) -> tuple[float, float]:
    """Return Sterne's reward `r` since the last visit to `pair`, and its trace `e`."""
    reward = learner.episode_return[0] + learner.decay * bootstrap_value - pair.return_before
    return reward, learner.decay ** float(learner.actor.age - pair.last_age)
