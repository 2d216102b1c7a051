"""A user's loop for each interface, with pregenerated random actions.

Built-in tasks and peers run in the same loops. A step is one seat's action; resets are timed too.
The peers' interpreters import this module, so it depends only on NumPy.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import cycle, islice
from typing import Any

import numpy as np

from coopbench.speed.timing import Workload

_SAMPLED_ELEMENTS, _MIN_ROUNDS, _MAX_ROUNDS = 2**20, 3, 4093


def sample_actions(space: Any, row_count: int) -> np.ndarray:
    """Return uniform actions `[round, row]` from a `Discrete` space, or a `Box` of -1 to 1."""
    return _sample_cached_actions(int(getattr(space, "n", 0)), (row_count, *space.shape))


# Cached, so that the actions do not count towards the peak memory of a rebuilt task.
@lru_cache(maxsize=1)
def _sample_cached_actions(action_count: int, shape: tuple[int, ...]) -> np.ndarray:
    rounds = np.clip(_SAMPLED_ELEMENTS // np.prod(shape), _MIN_ROUNDS, _MAX_ROUNDS)
    rng = np.random.default_rng(0)
    if action_count:
        return rng.integers(action_count, size=(rounds, *shape))
    return rng.uniform(-1, 1, (rounds, *shape)).astype(np.float32)


@lru_cache(maxsize=1)
def _list_actions(
    action_count: int, shape: tuple[int, ...], seat_names: tuple[str, ...]
) -> list[Any]:
    actions = _sample_cached_actions(action_count, (max(len(seat_names), 1), *shape))
    rounds = actions.tolist() if action_count else actions
    return [
        dict(zip(seat_names, round_actions)) if seat_names else round_actions[0]
        for round_actions in rounds
    ]


def _cycle_actions(space: Any, seat_names: tuple[str, ...] = ()) -> Iterator[Any]:
    """Cycle over Python actions: single actions, or dicts with the keys `seat_names`."""
    return cycle(_list_actions(int(getattr(space, "n", 0)), space.shape, seat_names))


def create_single_loop(env: Any) -> Workload:
    action_cycle = _cycle_actions(env.action_space)
    env.reset(seed=0)

    def run_rounds(rounds: int) -> int:
        for action in islice(action_cycle, rounds):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return rounds

    return run_rounds


def create_vector_loop(
    env: Any, space: Any = None, dtype: type[np.generic] | None = None
) -> Workload:
    """Return a vector loop. Under next-step autoreset, a reset row is timed but not counted."""
    row_count = len(env.reset()[0] if space else env.reset(seed=0)[0])
    actions = sample_actions(space or env.single_action_space, row_count)
    action_cycle = cycle(actions if dtype is None else actions.astype(dtype))
    mode = env.metadata.get("autoreset_mode")
    has_reset_rows = mode is None or mode.name == "NEXT_STEP"

    def run_rounds(rounds: int) -> int:
        episode_count: Any = 0
        for actions in islice(action_cycle, rounds):
            _, _, terminated, truncated, _ = env.step(actions)
            episode_count += np.count_nonzero(terminated) + np.count_nonzero(truncated)
        return rounds * row_count - has_reset_rows * int(episode_count)

    return run_rounds


def create_sb3_loop(env: Any) -> Workload:
    action_cycle = cycle(sample_actions(env.action_space, env.num_envs))
    env.reset()

    def run_rounds(rounds: int) -> int:
        for actions in islice(action_cycle, rounds):
            env.step(actions)
        return rounds * env.num_envs

    return run_rounds


def create_parallel_loop(env: Any) -> Workload:
    seat_names = tuple(env.possible_agents)
    action_cycle = _cycle_actions(env.action_space(seat_names[0]), seat_names)
    env.reset(seed=0)

    def run_rounds(rounds: int) -> int:
        for actions in islice(action_cycle, rounds):
            env.step(actions)
            if not env.agents:
                env.reset()
        return rounds * len(seat_names)

    return run_rounds


def create_aec_loop(env: Any) -> Workload:
    """Return an AEC loop. Each seat's final `step(None)` is timed but not counted."""
    seat_count = len(env.possible_agents)
    action_cycle = _cycle_actions(env.action_space(env.possible_agents[0]))
    env.reset(seed=0)

    def run_rounds(rounds: int) -> int:
        steps = 0
        while steps < rounds * seat_count:
            for _ in env.agent_iter(rounds * seat_count - steps):
                _, _, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    env.step(None)
                else:
                    env.step(next(action_cycle))
                    steps += 1
            if not env.agents:
                env.reset()
        return steps

    return run_rounds
