"""The public class `NeuralQ`."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from coopagents.neural.agent import NeuralAgent
from coopagents.neural.neural_q.learner import NeuralQLearner
from coopagents.neural.settings import Settings
from coopenvs.core.task import Array


class NeuralQ(NeuralAgent[NeuralQLearner]):
    """A network estimates Q(s, a), and acts by gradient ascent on the action (Sterne, 2002).

    With vector rewards it has a head for each component, as Korgaonkar (2006) proposed. The
    defaults add replay, bootstrapped targets and several starts; `settings.STERNE` disables them.

    Args:
        env: A Gymnasium or PettingZoo environment with discrete or bounded `Box` actions.
        **settings: `Agent`'s, and the fields of `coopagents.neural.settings.Settings`.
    """

    _settings_class = Settings
    _learner_class = NeuralQLearner

    def _allocate_arrays(self) -> None:
        if isinstance(space := self.action_space, spaces.Box) and not space.is_bounded():
            raise ValueError(f"NeuralQ requires a bounded Box action space, not {space}")
        super()._allocate_arrays()

    @property
    def weights(self) -> list[float]:
        """The weight of each reward component. Assignable at any time, as in the constructor."""
        return self._get_learner(0).head_weights.tolist()

    @weights.setter
    def weights(self, weights: object) -> None:
        self._get_episode_owner()[0].settings["weights"] = weights

    def q_values(self, observation: object, action: ArrayLike) -> Array:
        """Return Q(s, a) for a pair or a batch. Vector rewards add a last axis of components."""
        learner = self._get_single_learner("q_values()")
        fields = self._encoder.encode_observations(observation)
        shape = fields.shape[:-1]
        values = learner.compute_q_values(
            0, np.atleast_2d(fields), self._encoder.encode_actions(action, shape)
        )
        return values.reshape(*shape, -1) if self._interface.components else values.reshape(shape)
