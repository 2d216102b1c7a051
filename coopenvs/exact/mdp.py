"""Dynamic programming on a Markov decision process: policy iteration, and backward induction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from coopenvs.core import checks
from coopenvs.exact.markov_chain import (
    MAX_DIRECT_STATES,
    Array,
    MarkovChain,
    StateValues,
    compute_distances,
    create_divergence_error,
)

TIE_TOLERANCE = 1e-11  # a gain below this fraction of the reward magnitude is rounding error
UNDERFLOW_THRESHOLD = 1e-300
EPSILON = 1e-15
VALUE_TOLERANCE = 1e-12  # sufficient for a value that is not used to compare actions
IMPROVEMENT_SWEEPS = 16  # improvement sweeps between evaluations, which avoid most evaluations
TERMINATION_TEST_STEPS = 100


@dataclass(frozen=True)
class MDP:
    """A Markov decision process as sparse matrices. A pair is `state * action_count + action`.

    Attributes:
        start: `[state]`, the initial state distribution.
        action_mask: `bool[state, action]`.
        transitions: `[pair, state]`, the probability of continuing in each state.
        distributions: None, or `[distribution, state]`, in which case `transitions` is
            `[pair, distribution]`. This saves work if many pairs share a next-state distribution.
        reward: `[state, action]`, the expected reward.
        termination: `[state, action]`, the probability that the episode terminates.
    """

    start: Array
    action_mask: Array
    transitions: csr_array
    distributions: csr_array | None
    reward: Array
    termination: Array
    gamma: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.action_mask.shape

    @cached_property
    def _states(self) -> Array:
        return np.arange(len(self.start))

    def compute_expectation(self, values: Array) -> Array:
        """Return `[state, action]`: the expected next-state `values`, with 0 after termination."""
        values = values if self.distributions is None else self.distributions @ values
        return (self.transitions @ values).reshape(self.shape)

    def compute_q(self, v: Array) -> Array:
        return self.reward + self.compute_expectation(self.gamma * v)

    def select_greedy(self, q: Array) -> tuple[Array, Array]:
        """Return the best unmasked action in each state, and its value in `q`."""
        actions = np.where(self.action_mask, q, -np.inf).argmax(axis=1)
        return actions, q[self._states, actions]

    def create_chain(self, policy: Array) -> MarkovChain:
        """Return the chain induced by actions `[state]` or probabilities `[state, action]`."""
        transitions, action_count = self.transitions, self.shape[1]
        if policy.ndim == 1:
            pairs = self._states * action_count + policy
            matrix, reward, termination = (
                transitions[pairs],
                self.reward.take(pairs),
                self.termination.take(pairs),
            )
        else:
            weights = policy.repeat(np.diff(transitions.indptr)) * transitions.data
            entries = weights, transitions.indices.copy(), transitions.indptr[::action_count].copy()
            matrix = csr_array(entries, (len(policy), transitions.shape[1]))
            matrix.eliminate_zeros()
            reward, termination = (
                np.einsum("sa,sa->s", policy, table) for table in (self.reward, self.termination)
            )
        return MarkovChain(matrix, self.distributions, reward, termination, self.gamma)

    def evaluate(self, policy: Array, horizon: int | None) -> float:
        """Return the expected return from `start` of a `policy` in `create_chain`'s format."""
        chain, start = self.create_chain(policy), self.start
        if horizon is not None and self.gamma**horizon > EPSILON**2:
            return float(start @ chain.compute_horizon_values(horizon))
        may_diverge = self.gamma == 1 and not self._always_terminates
        # Drop unreachable states, whose cycles would otherwise diverge or cost time.
        if may_diverge or (len(start) > MAX_DIRECT_STATES and self.distributions is None):
            reachable, chain = chain.restrict_to_reachable(start)
            start = start[reachable]
            chain = chain.remove_closed_classes() if may_diverge else chain
        v = chain.solve_values(tolerance=VALUE_TOLERANCE).v
        value = float(start @ v)
        if horizon is None or self.gamma**horizon * np.abs(v).max() <= EPSILON * abs(value):
            return value
        return float(start @ chain.compute_horizon_values(horizon))

    def evaluate_time_varying(self, policy: Array) -> float:
        """Return the expected return from `start` of the actions `policy[step, state]`."""
        v = np.zeros(len(self.start))
        for actions in policy[::-1]:
            v = self.compute_q(v)[self._states, actions]
        return float(self.start @ v)

    @cached_property
    def _always_terminates(self) -> bool:
        """Whether a cheap sufficient test shows that every policy terminates."""
        if len(self.start) > MAX_DIRECT_STATES:
            return False
        survival = np.ones(len(self.start))
        for _ in range(TERMINATION_TEST_STEPS):
            survival = self.compute_expectation(survival).max(axis=1)
            if survival.max() < 0.5:
                return True
        return False

    def find_optimum(self, horizon: int | None = None) -> tuple[Array, Array, Array]:
        """Return the optimal `v`, `q` and actions `[state]`, or `[step, state]` with `horizon`."""
        if horizon is not None:
            return self._run_backward_induction(horizon)
        if self.gamma == 1:
            v, policy = self._find_undiscounted_optimum()
        else:
            policy, _ = (
                self._find_shortest_path_policy(self.action_mask)
                if self.termination.any()
                else self.select_greedy(self.reward)
            )
            v = self._run_policy_iteration(policy, self.action_mask).v
        return v, self.compute_q(v), policy

    def _run_backward_induction(self, horizon: int) -> tuple[Array, Array, Array]:
        v, dtype = np.zeros(len(self.start)), np.min_scalar_type(-self.shape[1])
        checks.check_allocation_size(
            f"A policy for horizon={horizon}", horizon * len(v) * dtype.itemsize
        )
        policy = np.empty((horizon, len(v)), dtype)
        for step in reversed(range(horizon)):
            q, previous_v = self.compute_q(v), v
            policy[step], v = self.select_greedy(q)
            if np.array_equal(v, previous_v):
                policy[:step] = policy[step]
                break
        return v, q, policy

    def _run_policy_iteration(self, policy: Array, action_mask: Array) -> StateValues:
        """Improve `policy` in place. Only strict gains count, so ties cannot create a cycle."""
        states, v = self._states, None
        reward = np.where(action_mask, self.reward, -np.inf)
        has_action = action_mask.any(axis=1)
        while True:
            chain = self.create_chain(policy)
            if not has_action.all():
                matrix = diags_array(has_action * 1.0) @ chain.transitions
                chain = MarkovChain(
                    matrix,
                    self.distributions,
                    chain.reward * has_action,
                    chain.termination,
                    self.gamma,
                )
            chain = chain if self.gamma < 1 else chain.remove_closed_classes()
            evaluation = chain.solve_values(v)
            v, margin = evaluation.v, TIE_TOLERANCE * evaluation.magnitude + UNDERFLOW_THRESHOLD
            next_margin = self.compute_expectation(TIE_TOLERANCE * evaluation.magnitude)
            for sweep in range(IMPROVEMENT_SWEEPS):
                q = reward + self.compute_expectation(self.gamma * v)
                best_actions, current_q = q.argmax(axis=1), q[states, policy]
                is_improved = (
                    q[states, best_actions] > current_q + margin + next_margin[states, best_actions]
                )
                if not is_improved.any():
                    if sweep == 0:
                        return evaluation
                    break
                policy[is_improved] = best_actions[is_improved]
                v = np.where(has_action, q[states, policy], 0)
                margin = margin + TIE_TOLERANCE * np.abs(v)

    def _find_undiscounted_optimum(self) -> tuple[Array, Array]:
        """Iterate from a policy that almost surely terminates or enters a zero-reward cycle."""
        zero_reward_mask = self._find_zero_reward_actions(self.action_mask)
        has_zero_reward_action = np.asarray(zero_reward_mask.any(axis=1))
        policy, action_mask = self._find_proper_policy(self.action_mask, has_zero_reward_action)
        is_trapped = ~action_mask.any(axis=1)
        has_positive_reward = self.action_mask & (self.reward > 0) & (self.termination == 0)
        if self.start[is_trapped].any() or has_positive_reward[is_trapped].any():
            raise create_divergence_error()
        policy[has_zero_reward_action] = zero_reward_mask[has_zero_reward_action].argmax(axis=1)
        self._prefer_termination(policy, action_mask)
        v, magnitude = self._run_policy_iteration(policy, action_mask)
        # A one-step lookahead cannot detect that a zero-reward cycle beats a costly exit.
        zero_reward_mask = self._find_zero_reward_actions(
            action_mask & (v < -TIE_TOLERANCE * magnitude)[:, None]
        )
        if zero_reward_mask.any():
            policy = np.where(zero_reward_mask.any(axis=1), zero_reward_mask.argmax(axis=1), policy)
            v, magnitude = self._run_policy_iteration(policy, action_mask)
            self._prefer_termination(
                policy,
                action_mask & (self.compute_q(v) >= (v - TIE_TOLERANCE * magnitude)[:, None]),
            )
        return np.where(is_trapped, -np.inf, v), policy

    def _find_zero_reward_actions(self, action_mask: Array) -> Array:
        """Return the mask of actions in `action_mask` that can keep all future rewards zero."""
        zero_reward_mask = action_mask & (self.reward == 0)
        while (
            exits := zero_reward_mask
            & (self.compute_expectation(~zero_reward_mask.any(axis=1) * 1.0) > 0)
        ).any():
            zero_reward_mask &= ~exits
        return zero_reward_mask

    def _prefer_termination(self, policy: Array, action_mask: Array) -> None:
        proper_policy, proper_mask = self._find_proper_policy(action_mask, None)
        policy[proper_mask.any(axis=1)] = proper_policy[proper_mask.any(axis=1)]

    def _find_proper_policy(self, action_mask: Array, targets: Array | None) -> tuple[Array, Array]:
        """Return a policy that almost surely terminates or reaches `targets`, and a mask.

        The mask contains the actions that keep this possible.
        """
        while True:
            policy, has_path = self._find_shortest_path_policy(action_mask, targets)
            safe_mask = (
                action_mask & has_path[:, None] & (self.compute_expectation(~has_path * 1.0) == 0)
            )
            if np.array_equal(safe_mask, action_mask):
                return policy, safe_mask
            action_mask = safe_mask

    def _find_shortest_path_policy(
        self, action_mask: Array, targets: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the actions most likely to shorten the path to termination or `targets`.

        The second result is `bool[state]`: whether such a path exists.
        """
        matrix = (
            self.transitions
            if self.distributions is None
            else self.transitions @ self.distributions
        ).tocoo()
        is_unmasked = action_mask.ravel()[matrix.row]
        pair, next_state, probability = (
            matrix.row[is_unmasked],
            matrix.col[is_unmasked],
            matrix.data[is_unmasked],
        )
        state = pair // self.shape[1]
        can_terminate = (action_mask & (self.termination > 0)).any(axis=1)
        reverse_edges = csr_array(
            (probability, (next_state, state)), (len(can_terminate), len(can_terminate))
        )
        distance = compute_distances(
            reverse_edges, can_terminate if targets is None else can_terminate | targets
        )
        approach_probability = np.bincount(
            pair, probability * (distance[next_state] < distance[state]), action_mask.size
        )
        progress = approach_probability.reshape(self.shape) + self.termination
        return self.select_greedy(np.where(action_mask, progress, -1))[0], np.isfinite(distance)
