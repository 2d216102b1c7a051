"""Supports `Agent.step`: detects missed episode ends, and dispatches to an overridden `step`."""

from typing import Any

import gymnasium

from coopagents.native import get_task
from coopagents.time_steps import TimeStep
from coopagents.training.drivers import Actors
from coopenvs.core.env_inspection import iterate_layers


class StepApi:
    """Forwards a user's `step` calls to `actors`, and raises if they would merge two episodes.

    A reset is detected if `env` is a built-in view or has a Gymnasium `TimeLimit`.
    """

    def __init__(self, actors: Actors, env: Any) -> None:
        self.actors = actors
        self._pending_markers: dict[int, int] = {}  # by seat index: the marker at its last action
        limits = [
            layer
            for layer in iterate_layers(env)
            if isinstance(layer, gymnasium.wrappers.TimeLimit)
        ]
        self._view = env.unwrapped if get_task(env) and hasattr(env.unwrapped, "resets") else None
        self._time_limit: Any = limits[0] if limits else None

    def step(
        self,
        seat_index: int,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
    ) -> Any:
        # The marker decreases at a reset, and at no other time.
        if self._view is not None:
            marker = -self._view.resets
        else:
            marker = (self._time_limit and self._time_limit._elapsed_steps) or 0
        if marker < self._pending_markers.get(seat_index, marker):
            raise ValueError(
                "The environment was reset before step() saw how the last episode ended, so its "
                "last reward is lost. Call step() once more after the last step, as in "
                "`while action is not None: action = agent.step(*env.step(action))`; or, to drop "
                "an unfinished episode, call forget_episode()"
            )
        action = self.actors.step(seat_index, observation, reward, terminated, truncated, info)
        if action is None:
            self._pending_markers.pop(seat_index, None)
        else:
            self._pending_markers[seat_index] = marker
        return action

    def discard_pending_actions(self) -> None:
        self._pending_markers.clear()
        self.actors.discard_pending_actions()


class StepOverrideAdapter:
    """Implements `Actors` by calling the public `step` that a subclass overrides."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    def step(self, seat_index: int, *time_step: Any) -> Any:
        agent = self.agent
        return agent.seat(agent.interface.seats[seat_index]).step(*time_step)

    def step_all(self, time_steps: dict[int, TimeStep]) -> dict[int, Any]:
        actions = {
            seat_index: self.step(seat_index, *time_step)
            for seat_index, time_step in time_steps.items()
        }
        # If one seat reaches the end of the budget, the round ends for all seats.
        budget_ended = any(
            actions[seat_index] is None and not any(time_step[2:4])
            for seat_index, time_step in time_steps.items()
        )
        return {
            seat_index: action
            for seat_index, action in actions.items()
            if action is not None and not budget_ended
        }

    def discard_pending_actions(self) -> None:
        self.agent.forget_episode()
