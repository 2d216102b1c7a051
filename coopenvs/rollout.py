"""Runs complete episodes with a player in every seat: the fast way to evaluate agents."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from coopenvs.core import checks
from coopenvs.core.episodes import play_task
from coopenvs.core.outcome import Outcome
from coopenvs.core.policies.players import Player
from coopenvs.core.task_factory import build_task, check_vector_reward
from coopenvs.registry import get_registration

__all__ = ["Outcome", "play"]


def play(
    env_id: str,
    players: Player | Mapping[Any, Player] | None = None,
    *,
    episodes: int = 1,
    seed: int | None = None,
    max_cycles: int | None = None,
    gamma: float = 1.0,
    deterministic: bool = True,
    vector_reward: bool = False,
    **options: Any,
) -> Outcome:
    """Play `episodes` episodes. Different seeds give independent samples.

    Args:
        players: One player for every seat, or a mapping from seats to players.
        max_cycles: The time limit, in rounds; -1 for none.
        gamma: The discount factor of the returns.
        deterministic: If False, agents act as they do in training, including exploration.
        vector_reward: Whether the returns have one entry per reward component.
        **options: The task's options.
    """
    entry = get_registration(env_id)
    time_limit = checks.check_time_limit(
        "max_cycles", entry.time_limit if max_cycles is None else max_cycles
    )
    task = build_task(entry.task, options, play)
    check_vector_reward(task, vector_reward)
    deterministic = checks.check_bool("deterministic", deterministic)
    outcome = play_task(
        task, players, episodes, seed, time_limit, gamma=gamma, deterministic=deterministic
    )
    return replace(outcome, returns=outcome.parts) if vector_reward else outcome  # type: ignore[arg-type]
