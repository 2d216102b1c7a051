"""The experiments for all Satyr claims: train an agent, and record each episode's outcome."""

from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from coopbench.claims.claim_group import Metrics, Options, RunPlan
from coopbench.claims.hypothesis_tests import Array
from coopenvs import exact
from coopenvs.tasks.satyr import Satyr

ENV_ID = "coopenvs/Satyr-v0"
MAX_PATH_LENGTH = 40  # steps; a longer greedy path is treated as a cycle
RETURN_MARGIN = 10  # the reward for half a block of cheese
LATE_DIVISOR = 6  # the late episodes are the last sixth
INFO_KEYS = ("score", "from_store", "thefts", "meetings", "cheese_left")


def train_both_seats(
    plan: RunPlan,
    env_options: Options,
    name: str = "korgaonkar-weighted",
    episodes: int = 300,
    record_paths: bool = False,
    **settings: Any,
) -> Metrics:
    """Train both seats, and return metrics of shape `[run, episode, seat]`.

    With `record_paths`, the key "paths" has the greedy paths, `[..., step]`, from before the late
    episodes and after each of them.
    """
    env = pettingzoo.make("aec", ENV_ID, **env_options)
    agent = plan.create_agent(name, env, **settings)
    paths_by_episode = {}

    def record_greedy_paths(agent: Any) -> None:
        if agent.num_episodes >= episodes - episodes // LATE_DIVISOR:
            paths_by_episode[agent.num_episodes] = compute_greedy_paths(
                env.unwrapped.task, agent.policy.argmax(axis=-1)
            ).astype(np.int16)

    callback_options = (
        {"callback": record_greedy_paths, "callback_every": 1} if record_paths else {}
    )
    agent.learn(total_episodes=episodes, record="episodes", **callback_options)
    metrics = {key: np.array([log.info[key] for log in agent.log]) for key in INFO_KEYS}
    metrics["return"] = np.array([log.returns for log in agent.log])
    if record_paths:
        metrics["paths"] = np.stack(list(paths_by_episode.values()), axis=1)
    return metrics


def train_single_seat(plan: RunPlan, step_cost: float = 1.0, **settings: Any) -> Metrics:
    """Train in stage 1, and evaluate the greedy policies with the default step cost."""
    env = gymnasium.make(ENV_ID, stage=1, step_cost=step_cost)
    agent = plan.create_agent("korgaonkar", env, **settings)
    actions = agent.learn(total_episodes=100).policy.argmax(axis=-1)
    evaluation_env: Any = gymnasium.make(ENV_ID, stage=1)
    problem = exact.Problem(evaluation_env)
    values = [problem.value(table) for table in actions]
    return {
        "optimal": np.isclose(values, problem.solve().value),
        "paths": compute_greedy_paths(evaluation_env.unwrapped.task, actions[:, None])[:, 0],
    }


def compute_greedy_paths(task: Satyr, actions: Array) -> Array:
    """Return the paths of `actions[run, seat, cell]` from the base, padded with the store cell."""
    config = task.config
    run_indices, seat_indices = np.indices(actions.shape[:2])
    cells = [config.bases[seat_indices]]
    for _ in range(MAX_PATH_LENGTH):
        current_cells = cells[-1]
        next_cells = config.next_cells[
            current_cells, actions[run_indices, seat_indices, current_cells]
        ]
        cells.append(np.where(current_cells == config.store, current_cells, next_cells))
    return np.stack(cells, axis=-1)


def select_late_episodes(values: Array) -> Array:
    return values[:, -(values.shape[1] // LATE_DIVISOR) :]


def compute_late_total(metrics: Metrics, name: str) -> Array:
    """Return each run's mean over the late episodes of metric `name`, summed over both seats."""
    return select_late_episodes(metrics[name]).sum(axis=-1).mean(axis=1)
