"""Policy evaluation: the expected return from each state of a Markov chain with rewards."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csgraph, csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

Array = np.ndarray
MAX_DENSE_STATES = 128  # up to this state count, a dense matrix is fastest
MAX_DIRECT_STATES = 4096  # up to this count, factorising is fast unless the mean degree is high
MAX_DIRECT_DEGREE = 5
MAX_SWEEPS, MAX_KRYLOV_STEPS = 4000, 200
TOLERANCE = 1e-14


class StateValues(NamedTuple):
    v: Array
    magnitude: Array  # the magnitude of the rewards summed in `v`; bounds its rounding error


def create_divergence_error() -> ValueError:
    return ValueError(
        "The value diverges at gamma=1: rewards can accumulate indefinitely. Pass a gamma below 1, "
        "or a horizon"
    )


def compute_distances(adjacency: csr_array, sources: Array) -> Array:
    """Return the minimum number of edges from any of `sources` to each state."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    return csgraph.dijkstra(
        adjacency, indices=np.flatnonzero(sources), unweighted=True, min_only=True
    )


@dataclass(frozen=True)
class MarkovChain:
    """A Markov reward process with the matrix `transitions` or `transitions @ distributions`."""

    transitions: csr_array
    distributions: csr_array | None
    reward: Array
    termination: Array  # [state]: the probability that the episode terminates
    gamma: float

    def _discount_next_values(self, v: Array) -> Array:
        return self.gamma * (
            self.transitions @ (v if self.distributions is None else self.distributions @ v)
        )

    def _get_matrix(self) -> csr_array:
        return (
            self.transitions
            if self.distributions is None
            else self.transitions @ self.distributions
        )

    def _to_dense(self, size: int) -> Array:
        """Return `gamma * matrix` as a dense array, zero-padded to `[size, size]`."""
        matrix = self._get_matrix()
        indices = size * np.arange(len(self.reward)).repeat(np.diff(matrix.indptr)) + matrix.indices
        return self.gamma * np.bincount(indices, matrix.data, size**2).reshape(size, size)

    def restrict_to_reachable(self, start: Array) -> tuple[Array, MarkovChain]:
        """Return the states reachable from `start`, and the chain restricted to them."""
        matrix = self._get_matrix()
        reachable = np.flatnonzero(np.isfinite(compute_distances(matrix, start > 0)))
        return reachable, MarkovChain(
            matrix[reachable][:, reachable],
            None,
            self.reward[reachable],
            self.termination[reachable],
            self.gamma,
        )

    def remove_closed_classes(self) -> MarkovChain:
        """Remove the transitions of closed classes; raise if any of their rewards is nonzero."""
        matrix = self._get_matrix().copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        component_count, component = csgraph.connected_components(matrix, connection="strong")
        edges = matrix.tocoo()
        is_transient = np.zeros(component_count, dtype=bool)
        is_transient[component[self.termination > 0]] = True
        is_transient[component[edges.row[component[edges.row] != component[edges.col]]]] = True
        if self.reward[~is_transient[component]].any():
            raise create_divergence_error()
        return replace(
            self,
            transitions=diags_array(is_transient[component] * 1.0) @ matrix,
            distributions=None,
        )

    def solve_values(self, guess: Array | None = None, tolerance: float = TOLERANCE) -> StateValues:
        """Solve `v = reward + gamma * matrix @ v`, which must have a unique solution."""
        state_count, reward = len(self.reward), self.reward
        # Diagonal pivoting subtracts no values, so very small ones keep their precision.
        if state_count <= MAX_DENSE_STATES:
            inverse = np.linalg.inv(
                np.eye(state_count) - self._to_dense(state_count).T
            ).T  # pivots on the diagonal
            return StateValues(inverse @ reward, np.abs(inverse) @ np.abs(reward))
        is_dense = (
            self.distributions is not None or self.transitions.nnz > MAX_DIRECT_DEGREE * state_count
        )
        # Factors of a large branching chain can exhaust memory; iteration usually converges fast.
        if is_dense or (
            state_count > MAX_DIRECT_STATES and np.diff(self.transitions.indptr).max() > 1
        ):
            v = np.zeros(state_count) if guess is None else guess
            v = self._estimate_values(v, tolerance) if is_dense else v
            for sweep in range(MAX_SWEEPS):
                v, previous_v = reward + self._discount_next_values(v), v
                if sweep % 10 == 0 and np.abs(v - previous_v).max() <= tolerance * np.abs(v).max():
                    return StateValues(v, np.full(state_count, np.abs(v).max()))
        factors = splu(self._create_transposed_system(), diag_pivot_thresh=0, panel_size=1)
        v = factors.solve(reward, "T")
        if reward.min() < 0 < reward.max():
            return StateValues(v, np.abs(factors.solve(np.abs(reward), "T")))
        return StateValues(v, np.abs(v))

    def _create_transposed_system(self) -> csc_array:
        """Return the transpose of `I - gamma * matrix`, reusing its CSR rows as CSC columns."""
        matrix, diagonal = self._get_matrix(), np.arange(len(self.reward) + 1, dtype=np.int32)
        indptr, entry_count = matrix.indptr + diagonal, matrix.nnz + len(self.reward)
        values, indices, is_transition = (
            np.ones(entry_count),
            np.empty(entry_count, np.int32),
            np.ones(entry_count, bool),
        )
        is_transition[indptr[:-1]], indices[indptr[:-1]] = False, diagonal[:-1]
        values[is_transition], indices[is_transition] = -self.gamma * matrix.data, matrix.indices
        return csc_array((values, indices, indptr), matrix.shape)

    def _estimate_values(self, guess: Array, tolerance: float) -> Array:
        """Return BiCGSTAB's solution, fast on well-mixing chains, or `guess` if that is closer."""
        system = LinearOperator(
            (len(guess),) * 2, lambda v: v - self._discount_next_values(v), dtype=float
        )
        with np.errstate(all="ignore"):
            v, _ = bicgstab(system, self.reward, guess, rtol=tolerance, maxiter=MAX_KRYLOV_STEPS)
            errors = [np.abs(self.reward - system @ candidate).max() for candidate in (v, guess)]
        return v if errors[0] < errors[1] else guess

    def compute_horizon_values(self, horizon: int) -> Array:
        """Return the state values with `horizon` steps remaining."""
        state_count = len(self.reward)
        if state_count <= MAX_DENSE_STATES:
            step_matrix = self._to_dense(state_count + 1)  # the last column accumulates the reward
            step_matrix[:state_count, state_count], step_matrix[state_count, state_count] = (
                self.reward,
                1,
            )
            return np.linalg.matrix_power(step_matrix, horizon)[:state_count, state_count]
        v = np.zeros(state_count)
        for sweep in range(horizon):
            v, previous_v = self.reward + self._discount_next_values(v), v
            if sweep % 10 == 9 and np.array_equal(v, previous_v):
                break
        return v
