"""The results of complete episodes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Outcome:
    """The results of some episodes.

    Attributes:
        returns: `[episode, seat]`, discounted if `gamma` was given. With `vector_reward=True`,
            a last axis holds the components.
        lengths: `[episode]`, in rounds.
        terminated: `[episode]`: whether it terminated, as opposed to being truncated.
        totals: Each info value summed over the episode, `[episode, seat]`.
        last: Each info value at the episode's end, `[episode, seat]`.
        parts: `[episode, seat, component]`: the task's own reward, before any sharing.
    """

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    totals: dict[str, np.ndarray]
    last: dict[str, np.ndarray]
    parts: np.ndarray | None = None

    @property
    def own_returns(self) -> np.ndarray:
        """`[episode, seat]`: the returns in the task's own reward, before any sharing."""
        return self.returns if self.parts is None else self.parts.sum(axis=-1)

    def per_step(self, name: str) -> float:
        """Return the mean of an info value over all steps and seats."""
        return float(self.totals[name].mean(axis=1).sum() / max(self.lengths.sum(), 1))
