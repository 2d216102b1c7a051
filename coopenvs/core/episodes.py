"""Plays complete episodes of a task, with a player in every seat."""

import secrets
from typing import NamedTuple

import numpy as np

from coopenvs.core import checks, stepping
from coopenvs.core.batch import MAX_WORLDS, Batch
from coopenvs.core.compiling import compile_kernel, rule
from coopenvs.core.outcome import Outcome
from coopenvs.core.policies.factory import Usage
from coopenvs.core.policies.players import assign_players
from coopenvs.core.randomness import derive_stream_states, generate_consecutive_seeds
from coopenvs.core.seat_assignment import SeatAssignment
from coopenvs.core.stepping import BatchArrays
from coopenvs.core.task import Array, Task, get_component_count, get_info_count

_SEAT_STEPS_PER_CALL = 200_000  # compiled code ignores Ctrl-C, so it returns this often
_EPISODES_SALT = "episodes"


class _EpisodeTotals(NamedTuple):
    """The running sums of each episode."""

    returns: Array  # [episode, seat]
    component_returns: Array  # [episode, seat, component]
    info_sums: Array  # [episode, name, seat]
    discounts: Array  # [episode]: the discount of the next reward


def derive_episode_seeds(seed: int | None, episode_count: int) -> Array:
    """Return a seed for each episode. It depends only on `seed` and the episode's index."""
    seed = secrets.randbits(63) if seed is None else checks.check_integer("seed", seed)
    return derive_stream_states(generate_consecutive_seeds(0, episode_count), seed, _EPISODES_SALT)


def play_task(
    task: Task,
    players: object,
    episodes: int,
    seed: int | None,
    time_limit: int | None,
    *,
    gamma: float = 1.0,
    warm_up: int = 0,
    deterministic: bool = True,
) -> Outcome:
    """Like `rollout.play`, for a task instance. The first `warm_up` rounds are not counted."""
    seat_count, info_names = len(task.seats), task.rules.info
    episodes = checks.check_integer("episodes", episodes, 1, MAX_WORLDS)
    settings = checks.number("gamma", gamma, 0, 1), warm_up, time_limit or stepping.NO_LIMIT
    partners = assign_players(task, players, list(range(seat_count)))
    seeds = derive_episode_seeds(seed, episodes)
    assignment = SeatAssignment.from_partners(task, partners, deterministic)
    batch = Batch(task, episodes, assignment, Usage.EVALUATION)
    batch.seed_streams(seeds)
    batch.reset()
    # A player that takes one observation at a time may have memory, so its episodes run in order.
    runners = batch.partner_tables.python_runners
    if episodes > 1 and not all(runner.supports_batches(batch.arrays) for runner in runners):
        batch = batch.create_similar(1)
    totals = _EpisodeTotals(
        np.zeros((episodes, seat_count)),
        np.zeros((episodes, seat_count, len(task.rules.rewards))),
        np.zeros((episodes, len(info_names), seat_count), np.int64),
        np.ones(episodes),
    )
    lengths, terminated = np.zeros(episodes, np.int64), np.zeros(episodes, bool)
    final_info = np.zeros((len(info_names), episodes, seat_count), np.int64)
    arrays = batch.arrays
    advance_episodes = compile_kernel(_advance_episodes, arrays, totals, 0, 0, *settings)
    rounds_per_call = max(_SEAT_STEPS_PER_CALL // (episodes * seat_count), 1) if not runners else 1
    for first_episode in range(0, episodes, batch.count):
        selection = slice(first_episode, first_episode + batch.count)
        if batch.count < episodes:
            batch.seed_streams(seeds[selection])
            batch.reset()
        running_count = batch.count
        while running_count:
            batch.run_python_partners()
            running_count = advance_episodes(
                arrays, totals, first_episode, rounds_per_call, *settings
            )
        lengths[selection], terminated[selection] = arrays.worlds["steps"], arrays.terminated[:, 0]
        final_info[:, selection] = batch.info
    return Outcome(
        totals.returns,
        np.maximum(lengths - warm_up, 0),
        terminated,
        dict(zip(info_names, totals.info_sums.swapaxes(0, 1), strict=True)),
        dict(zip(info_names, final_info, strict=True)),
        totals.component_returns,
    )


@rule
def _accumulate_step(batch: BatchArrays, index: int, totals: _EpisodeTotals, episode: int) -> None:
    discount = totals.discounts[episode]
    for seat in range(stepping.get_seat_count(batch)):
        totals.returns[episode, seat] += discount * batch.rewards[index, seat]
        for component in range(get_component_count(batch.config)):
            reward = batch.reward_components[index, seat, component]
            totals.component_returns[episode, seat, component] += discount * reward
        for info_index in range(get_info_count(batch.config)):
            totals.info_sums[episode, info_index, seat] += batch.info[info_index, index, seat]


def _advance_episodes(
    batch: BatchArrays,
    totals: _EpisodeTotals,
    first_episode: int,
    round_count: int,
    gamma: float,
    warm_up: int,
    time_limit: int,
) -> int:
    """Play up to `round_count` rounds in each world, and return how many worlds still run.

    World `index` plays episode `first_episode + index`.
    """
    running_count = 0
    for index in range(len(batch.worlds)):
        world = batch.worlds[index]
        for _ in range(round_count):
            if world.ended:
                break
            stepping.advance_world(batch, index, False, time_limit)
            if world.steps > warm_up:
                _accumulate_step(batch, index, totals, first_episode + index)
                totals.discounts[first_episode + index] *= gamma
        running_count += int(not world.ended)
    return running_count
