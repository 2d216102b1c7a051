"""A task as a Markov game among its free seats, and the MDPs derived from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from coopenvs.core.actions import to_boolean_masks
from coopenvs.core.model import Model
from coopenvs.core.randomness import derive_stream_states, generate_consecutive_seeds
from coopenvs.core.task import Array
from coopenvs.exact.enumeration import Enumeration
from coopenvs.exact.markov_chain import MAX_DENSE_STATES
from coopenvs.exact.mdp import MDP
from coopenvs.exact.search import TERMINAL

MIN_COMPRESSION_RATIO = 2  # the reduction in stored entries at which distributions are deduplicated
_NOISE_SALT = "noise"
_CHECK_SALT = "check"


class Partition:
    """Partitions items into equivalence classes by their rows in `arrays`.

    Attributes:
        labels: `[item]`, the index of its class.
        representatives: `[class]`, the index of its first item.
    """

    def __init__(self, *arrays: Array) -> None:
        rows = [
            np.ascontiguousarray(array).reshape(len(array), -1) for array in arrays if array.size
        ]
        keys = np.zeros(len(arrays[0]))
        if len(rows) == 1 and rows[0].shape[1] == 1:
            keys = rows[0][:, 0]
        elif rows:
            joined = np.hstack([row.view(np.uint8) for row in rows])
            keys = joined.view(f"V{joined.shape[1]}")[:, 0]
        _, self.representatives, self.labels = np.unique(
            keys, return_index=True, return_inverse=True
        )

    @property
    def is_discrete(self) -> bool:
        """Whether every class has exactly one item."""
        return len(self.representatives) == len(self.labels)

    def is_constant_within_classes(self, values: Array, axis: int = 0) -> bool:
        """Return whether `values`, with items along `axis`, are equal within each class."""
        return self.is_discrete or np.array_equal(
            values, values.take(self.representatives[self.labels], axis)
        )

    def is_close_within_classes(self, values: Array) -> bool:
        """Return whether `values` are equal within each class, up to rounding error."""
        return self.is_discrete or bool(self.compute_deviations(values).max(initial=0) <= 1e-12)

    def compute_deviations(self, values: Array) -> Array:
        """Return `[item, value]`: the distance to the representative, over `max(abs(values))`."""
        values = values.reshape(len(values), -1).astype(float, copy=False)
        deviations = np.abs(values - values.take(self.representatives[self.labels], axis=0))
        return deviations / (np.abs(values).max(initial=0) or 1)


def generate_noise(count: int, salt: str = _NOISE_SALT) -> Array:
    """Return pseudorandom numbers in [0, 1). Their expectation is a hash of a distribution."""
    return derive_stream_states(generate_consecutive_seeds(0, count), salt) * 2.0**-64


@dataclass(frozen=True)
class MarkovGame:
    """A game whose transitions include the fixed seats' policies. Fields are as in `MDP`.

    A joint action is an integer with a digit per free seat, the first seat's most significant.
    """

    free_seats: tuple[int, ...]
    action_count: int
    start: Array
    transitions: csr_array
    rewards: Array  # [state, joint action, seat], for every seat
    termination: Array  # [state, joint action]
    observations: Array  # [state, seat, ...]
    masks: Array  # [state, seat, action]; the last axis is empty if the task has no masks
    distributions: csr_array | None = None
    _partitions: dict[int, Partition] = field(default_factory=dict, init=False)

    @classmethod
    def from_enumeration(
        cls, enumeration: Enumeration, free_seats: tuple[int, ...], action_count: int
    ) -> MarkovGame:
        state_count, reset_row_count = len(enumeration.observations), enumeration.row_offsets[0]
        if not np.diff(enumeration.row_offsets).all():
            raise ValueError("In some state a script gives no action a positive probability")
        is_terminal = enumeration.next_state == TERMINAL
        entries = (
            (enumeration.probability * ~is_terminal)[reset_row_count:],
            np.maximum(enumeration.next_state[reset_row_count:], 0),
        )
        transitions = csr_array(
            (*entries, enumeration.row_offsets - reset_row_count),
            (len(enumeration.row_offsets) - 1, state_count),
        )
        transitions.eliminate_zeros()
        game = cls(
            free_seats,
            action_count,
            np.bincount(
                enumeration.next_state[:reset_row_count],
                enumeration.probability[:reset_row_count],
                state_count,
            ),
            transitions,
            enumeration.compute_expectation(enumeration.rewards).reshape(
                state_count, action_count ** len(free_seats), -1
            ),
            enumeration.compute_expectation(is_terminal[:, None]).reshape(state_count, -1),
            enumeration.observations,
            enumeration.masks,
        )
        return game._merge_equivalent_states()._deduplicate_distributions()

    @classmethod
    def from_model(cls, model: Model) -> tuple[MarkovGame, Array]:
        """Return a game whose only seat is 0, and the indices of the model's states in it."""
        outcomes = model.transitions
        is_nonterminal = ~outcomes.ends & (outcomes.chance > 0)
        is_used = model.start > 0
        is_used[outcomes.state] = is_used[outcomes.next_state[is_nonterminal]] = True
        state_indices, states = np.cumsum(is_used) - 1, np.flatnonzero(is_used)
        pairs = state_indices[outcomes.state] * model.actions + outcomes.action
        pair_count = len(states) * model.actions
        coordinates = pairs[is_nonterminal], state_indices[outcomes.next_state[is_nonterminal]]
        transitions = csr_array(
            (outcomes.chance[is_nonterminal], coordinates), (pair_count, len(states))
        )
        termination = np.bincount(pairs, outcomes.chance * outcomes.ends, pair_count)
        termination[np.diff(transitions.indptr) == 0] = 1
        observations = model.get_observations(states)[:, None]
        game = cls(
            (0,),
            model.actions,
            model.start[is_used],
            transitions,
            np.bincount(pairs, outcomes.chance * outcomes.reward, pair_count).reshape(
                len(states), -1, 1
            ),
            termination.reshape(len(states), -1),
            observations,
            np.zeros((len(states), 1, 0))
            if model.legal is None
            else to_boolean_masks(model.legal[observations]),
        )
        return game, states

    def get_observation_partition(self, seat: int) -> Partition:
        """Return the partition of states by the observation and action mask of `seat`."""
        if seat not in self._partitions:
            partition, masks = Partition(self.observations[:, seat]), self.masks[:, seat]
            if masks.size and not partition.is_constant_within_classes(masks):
                partition = Partition(partition.labels, masks)
            self._partitions[seat] = partition
        return self._partitions[seat]

    def get_action_mask(self, seat: int) -> Array:
        if self.masks.size:
            return self.masks[:, seat] != 0
        return np.ones((len(self.start), self.action_count), bool)

    def _merge_equivalent_states(self) -> MarkovGame:
        """Merge states that no free seat can distinguish, if their dynamics are also equal."""
        partitions = [self.get_observation_partition(seat) for seat in self.free_seats]
        if not partitions or any(partition.is_discrete for partition in partitions):
            return self
        classes = (
            partitions[0]
            if len(partitions) == 1
            else Partition(*(partition.labels for partition in partitions))
        )
        class_count = len(classes.representatives)
        joint_action_count = self.termination.shape[1]
        if classes.is_discrete or not (
            classes.is_close_within_classes(self.rewards)
            and classes.is_close_within_classes(self.termination)
            and classes.is_close_within_classes(
                (self.transitions @ generate_noise(class_count)[classes.labels]).reshape(
                    -1, joint_action_count
                )
            )
        ):
            return self
        merged_rows = self.transitions[
            (
                classes.representatives[:, None] * joint_action_count
                + np.arange(joint_action_count)
            ).ravel()
        ]
        transitions = csr_array(
            (merged_rows.data, classes.labels[merged_rows.indices], merged_rows.indptr),
            (merged_rows.shape[0], class_count),
        )
        transitions.sum_duplicates()
        merged: dict[str, Any] = {
            name: getattr(self, name)[classes.representatives]
            for name in ("rewards", "termination", "observations", "masks")
        }
        return replace(
            self,
            start=np.bincount(classes.labels, self.start),
            transitions=transitions,
            **merged,
        )

    def _deduplicate_distributions(self) -> MarkovGame:
        """Store each distinct row of `transitions` once, as for a randomly respawned coin."""
        transitions, (pair_count, state_count) = self.transitions, self.transitions.shape
        if state_count <= MAX_DENSE_STATES or transitions.nnz < MIN_COMPRESSION_RATIO * pair_count:
            return self
        row_partition = Partition(transitions @ generate_noise(state_count))
        distributions = transitions[row_partition.representatives]
        is_too_large = MIN_COMPRESSION_RATIO * (pair_count + distributions.nnz) > transitions.nnz
        if is_too_large or not row_partition.is_close_within_classes(
            transitions @ generate_noise(state_count, _CHECK_SALT)
        ):
            return self
        entries = (
            np.ones(pair_count),
            row_partition.labels.astype(np.int32),
            np.arange(pair_count + 1, dtype=np.int32),
        )
        return replace(self, transitions=csr_array(entries), distributions=distributions)

    def compute_joint_table(self, tables: list[Array]) -> Array:
        """Return `[state, joint action]`: the product of the free seats' `[state, action]`."""
        return reduce(
            lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1),
            tables,
            np.ones((len(self.start), 1), bool),
        )

    @cached_property
    def _joint_action_mask(self) -> Array:
        return self.compute_joint_table([self.get_action_mask(seat) for seat in self.free_seats])

    def create_joint_mdp(self, reward: Array, gamma: float) -> MDP:
        """Return the MDP in which a central controller chooses the free seats' joint action."""
        return MDP(
            self.start,
            self._joint_action_mask,
            self.transitions,
            self.distributions,
            np.ascontiguousarray(reward),
            self.termination,
            gamma,
        )

    def create_seat_mdp(self, seat: int, probabilities: dict[int, Array], gamma: float) -> MDP:
        """Return the MDP of `seat`, given the other free seats' `probabilities[state, action]`."""
        if self.free_seats == (seat,):
            return self.create_joint_mdp(self.rewards[..., seat], gamma)
        action_mask = self.get_action_mask(seat)
        state_count, joint_action_count = self.termination.shape
        partner_probabilities = self.compute_joint_table(
            [probabilities[partner] for partner in self.free_seats if partner != seat]
        )
        pairs = np.arange(state_count * joint_action_count, dtype=np.int32)
        pairs = pairs.reshape(
            state_count, self.action_count ** self.free_seats.index(seat), self.action_count, -1
        )
        weights = partner_probabilities.repeat(self.action_count, axis=0)
        indptr = np.arange(0, pairs.size + 1, partner_probabilities.shape[1], dtype=np.int32)
        entries = weights.ravel(), pairs.swapaxes(1, 2).ravel(), indptr
        mixing_matrix = csr_array(entries, (action_mask.size, pairs.size))
        reward, termination = (
            (mixing_matrix @ table.ravel()).reshape(action_mask.shape)
            for table in (self.rewards[..., seat], self.termination)
        )
        return MDP(
            self.start,
            action_mask,
            mixing_matrix @ self.transitions,
            self.distributions,
            reward,
            termination,
            gamma,
        )
