"""The result types of `exact`, with optimal policies as tables by observation and as players."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.task import Array, Task
from coopenvs.exact.game_cache import decode_observations
from coopenvs.exact.markov_game import MarkovGame
from coopenvs.exact.mdp import MDP


@dataclass(frozen=True)
class Solution:
    """One seat's optimum over unmasked actions.

    States are observations (flattened, for a `MultiDiscrete` space). If the state is partially
    observable, further rows follow, and state `s` has the observation `s % observation_count`.
    Array observations are listed in `observations`, with a row for each state.

    Attributes:
        value: The expected return from the initial state distribution.
        v: `[state]`; with a horizon, at the first step. 0 for an unreachable state.
        q: `[state, action]`, likewise. A masked action has the value of its defined effect.
        policy: `[state]`, actions that attain `v`; with a horizon, `[step, state]`.
        is_bound: Whether the policy depends on state that the seat cannot observe, so that
            `value` is only an upper bound on a player's return.
        player: The policy as a player. None for a bound, or with a horizon.
    """

    value: float
    v: Array
    q: Array
    policy: Array
    is_bound: bool = False
    player: Follower | None = None
    observations: Array | None = None


class Figure(float):
    """A float that, if `is_bound`, is only an upper bound because of partial observability."""

    is_bound = False

    def __repr__(self) -> str:
        return f"at most {float(self)!r}" if self.is_bound else repr(float(self))


class Front(np.ndarray):
    """Values `[vertex, seat]`. If `is_bound`, partial observability may make them unattainable."""

    is_bound = False

    def __array_finalize__(self, source: object) -> None:
        self.is_bound = getattr(source, "is_bound", False)


@dataclass(frozen=True)
class Welfare:
    """The joint policy that maximises the sum of the seats' values.

    Attributes:
        value: That sum.
        values: `[seat]`, its terms. Other policies with the same sum may divide it differently.
        is_bound: Whether a seat's policy depends on state that it cannot observe, so that `value`
            is only an upper bound on the players' return.
        players: Players that attain `value`, by seat name. None for a bound, or with a horizon.
    """

    value: float
    values: Array
    is_bound: bool
    players: dict[str, Follower | None] | None


@dataclass(frozen=True)
class Gains:
    """Each seat's gain from deviating on the path of play. Zeros mean an on-path equilibrium.

    Attributes:
        one_round: `[seat]`, the gain from changing one action and then following its policy.
        best_response: `[seat]`, the gain from changing its policy arbitrarily.
        is_bound: Whether the state is partially observable, so that these are only upper bounds.
    """

    one_round: Array
    best_response: Array
    is_bound: bool


class Layout(NamedTuple):
    """Maps a game's states to the rows of a `Solution`'s tables."""

    rows: Array  # [state]
    size: int
    action_masks: Array | None = None  # [observation, action]; sets the policy of unreachable rows

    @classmethod
    def from_game(cls, task: Task, game: MarkovGame, seat: int) -> Layout:
        observations = game.observations[:, seat]
        if not task.has_indices:
            return cls(np.arange(len(observations)), len(observations))
        order, observation_count = np.argsort(observations, kind="stable"), task.observation_count
        positions = np.arange(len(observations))
        is_group_start = np.diff(observations[order], prepend=-1) > 0
        rank = np.empty_like(order)
        rank[order] = positions - np.maximum.accumulate(positions * is_group_start)
        return cls(
            observations + observation_count * rank,
            observation_count * (int(rank.max()) + 1),
            task.legal,
        )


class Follower:
    """Plays a solved policy's action for each observation and action mask.

    A pickled `Solution` contains the names of this class and its attributes.
    """

    def __init__(self, game: MarkovGame, seat: int, policy: Array, space: spaces.Space) -> None:
        states, self._dtype = game.get_observation_partition(seat).representatives, space.dtype
        self._seen = decode_observations(game.observations[states, seat], space)
        self._masks, self._policy = game.get_action_mask(seat)[states], policy[states]
        self._known: dict[bytes, int] = {}

    def action_probabilities(self, observations: Array, action_masks: Array | None = None) -> Array:
        if not self._known:
            for masks in (None, self._masks):
                keys = self._create_keys(self._seen, masks)
                self._known.update(zip(keys, self._policy.tolist(), strict=True))
        one_hot = np.eye(self._masks.shape[1])
        query_masks = np.ones((len(observations), 1)) if action_masks is None else action_masks
        # For an input that the solved game lacks, use the first unmasked action.
        cases = zip(
            self._create_keys(observations, action_masks),
            np.argmax(query_masks, axis=1),
            strict=True,
        )
        return one_hot[[self._known.get(key, fallback) for key, fallback in cases]]

    def _create_keys(self, observations: Array, masks: Array | None) -> list[bytes]:
        rows = np.asarray(observations, self._dtype)
        masks = np.zeros((len(rows), 0), bool) if masks is None else np.asarray(masks, bool)
        return [row.tobytes() + mask.tobytes() for row, mask in zip(rows, masks, strict=True)]


def create_solution_player(
    game: MarkovGame, seat: int, policy: Array, space: spaces.Space
) -> tuple[bool, Follower | None]:
    """Return whether `policy[..., state]` depends on hidden state, and its player if it has one."""
    if not game.get_observation_partition(seat).is_constant_within_classes(policy, axis=-1):
        return True, None
    return False, Follower(game, seat, policy, space) if policy.ndim == 1 else None


def create_solution(
    game: MarkovGame,
    seat: int,
    mdp: MDP,
    layout: Layout,
    space: spaces.Space,
    horizon: int | None,
) -> Solution:
    rows, size, action_masks = layout
    checks.check_allocation_size(
        "The solution's tables", size * (8 * game.action_count + 16 + (horizon or 0))
    )
    v, q, policy = mdp.find_optimum(horizon)
    v_table, q_table = np.zeros(size), np.zeros((size, game.action_count))
    policy_table = np.zeros((*policy.shape[:-1], size), policy.dtype)
    if action_masks is not None:
        policy_table[:] = np.resize((action_masks != 0).argmax(axis=1), size)
    v_table[rows], q_table[rows], policy_table[..., rows] = v, q, policy
    start_states = np.flatnonzero(mdp.start)
    return Solution(
        float(mdp.start[start_states] @ v[start_states]),
        v_table,
        q_table,
        policy_table,
        *create_solution_player(game, seat, policy, space),
        game.observations[:, seat].copy() if isinstance(space, spaces.Box) else None,
    )
