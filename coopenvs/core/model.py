"""A transition table, for a task that implements `model` to be solved exactly."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coopenvs.core import checks

Array = np.ndarray


class Transitions(NamedTuple):
    """Parallel arrays with one entry for each outcome of each action in each state."""

    state: Array
    action: Array
    chance: Array
    next_state: Array
    reward: Array
    ends: Array

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[Any, ...]]) -> Transitions:
        dtypes = (np.int64, np.int64, np.float64, np.int64, np.float64, np.bool_)
        columns = zip(*rows, strict=True)
        return cls(
            *(np.array(column, dtype) for column, dtype in zip(columns, dtypes, strict=True))
        )


@dataclass(frozen=True)
class Model:
    """State `s` has the observation `s % observations`.

    If observations are Markov, the states are the observations. Otherwise each further block of
    `observations` rows holds states that share those observations. A task with few hidden states
    can instead use the rows of impossible observations, and give each state's in `seen_as`.
    """

    observations: int
    actions: int
    start: Array  # [state]
    transitions: Transitions
    legal: Array | None = None  # [observation, action]
    seen_as: Array | None = None  # [state]

    @property
    def states(self) -> int:
        return len(self.start)

    def get_observations(self, states: Array) -> Array:
        return states % self.observations if self.seen_as is None else self.seen_as[states]


def build_hidden_state_model(
    observed: Array,
    start: Array,
    transitions: Transitions,
    observation_count: int,
    action_count: int,
    legal: Array | None,
) -> Model:
    """Return a model of arbitrarily numbered states, where `s` has `observed[s]`."""
    if _is_observation_markov(observed, transitions, observation_count, action_count):
        is_representative = np.zeros(len(observed), dtype=bool)
        is_representative[np.unique(observed, return_index=True)[1]] = True
        transitions = Transitions(
            *(column[is_representative[transitions.state]] for column in transitions)
        )
        state_indices = observed
    else:
        order = np.argsort(observed, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(observed)) - np.searchsorted(observed[order], observed[order])
        state_indices = observed + observation_count * rank
    state_count = (int(state_indices.max()) // observation_count + 1) * observation_count
    checks.check_allocation_size(
        f"Tables for {state_count:,} states", state_count * action_count * 8
    )
    transitions = transitions._replace(
        state=state_indices[transitions.state], next_state=state_indices[transitions.next_state]
    )
    return Model(
        observation_count,
        action_count,
        np.bincount(state_indices, start, state_count),
        transitions,
        legal,
    )


def _is_observation_markov(
    observed: Array, transitions: Transitions, observation_count: int, action_count: int
) -> bool:
    """Return whether states with the same observation have the same transitions."""
    # Hidden state usually affects rewards or termination, which are far cheaper to compare.
    pairs = transitions.state * action_count + transitions.action
    rewards = np.bincount(
        pairs, transitions.chance * transitions.reward, len(observed) * action_count
    ).reshape(-1, action_count)
    terminations = np.bincount(
        transitions.state, transitions.chance * transitions.ends, len(observed)
    )
    representatives = np.zeros(observation_count, np.int64)
    representatives[observed] = np.arange(len(observed))
    if not (
        np.allclose(rewards, rewards[representatives[observed]])
        and np.allclose(terminations, terminations[representatives[observed]])
    ):
        return False
    outcomes = np.column_stack(
        [transitions.action, observed[transitions.next_state], transitions.reward, transitions.ends]
    )
    observed_outcomes = np.column_stack([observed[transitions.state], outcomes])
    _, outcome_ids = np.unique(
        np.ascontiguousarray(observed_outcomes).view(f"V{observed_outcomes.shape[1] * 8}"),
        return_inverse=True,
    )
    outcome_ids = outcome_ids.ravel()
    unique_keys, key_indices = np.unique(
        outcome_ids * len(observed) + transitions.state, return_inverse=True
    )
    probabilities = np.bincount(key_indices, transitions.chance)
    outcome_ids, state = np.divmod(unique_keys, len(observed))
    mean = (
        np.bincount(outcome_ids, probabilities)[outcome_ids]
        / np.bincount(observed, minlength=observation_count)[observed[state]]
    )
    return bool(np.allclose(probabilities, mean, rtol=1e-12, atol=0))


def explore(
    start: dict[Any, float],
    outcomes: Callable[[Any, int], Iterable[tuple[float, Hashable, float, bool]]],
    observe: Callable[[Any], int],
    observations: int,
    actions: int,
) -> Model:
    """Return the model of every state reachable from `start`.

    `outcomes(state, action)` yields (probability, next state, reward, terminated).
    """
    states = list(start)
    state_indices = {state: index for index, state in enumerate(states)}
    probabilities: dict[tuple[int, int, int, float, bool], float] = defaultdict(float)
    for index, state in enumerate(states):  # the list grows during the iteration
        for action in range(actions):
            for probability, next_state, reward, terminated in outcomes(state, action):
                if probability > 0:
                    if next_state not in state_indices:
                        state_indices[next_state] = len(states)
                        states.append(next_state)
                    probabilities[index, action, state_indices[next_state], reward, terminated] += (
                        probability
                    )
    transitions = Transitions.from_rows(
        (state, action, probability, next_state, reward, terminated)
        for (state, action, next_state, reward, terminated), probability in probabilities.items()
    )
    start_probabilities = np.array([start.get(state, 0.0) for state in states])
    observed = np.array([observe(state) for state in states])
    return build_hidden_state_model(
        observed, start_probabilities, transitions, observations, actions, None
    )
