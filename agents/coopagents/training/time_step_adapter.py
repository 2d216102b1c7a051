"""Passes the time steps of any environment to a `BatchLearner`, through its buffer."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from coopagents.action_mask_cache import ActionMaskCache, record_action_mask
from coopagents.interface import EnvInterface
from coopagents.time_steps import TimeStep, create_empty_mask_error, read_mask, read_reward
from coopagents.training.batch_learner import BatchLearner
from coopagents.training.space_encoder import MAX_MAGNITUDE
from coopenvs.core import checks
from coopenvs.core.task import Array


class TimeStepAdapter:
    """The `Actors` of one run. Each seat is a row of the learner's buffer.

    Attributes:
        read_state: Returns the global state. None unless the learner reads it.
    """

    def __init__(
        self, learner: BatchLearner, interface: EnvInterface, mask_cache: ActionMaskCache
    ) -> None:
        learner.prepare_worlds(1)
        self.learner, self.interface, self.mask_cache = learner, interface, mask_cache
        self.read_state: Callable[[], Array] | None = None
        self._rows = np.arange(len(interface.seats))
        self._single_rows = list(self._rows[:, None])
        self._steps, self._last_step = learner.counters["steps"], learner.counters["last_step"]
        self._waiting_seats: set[int] = set()

    def _write_time_step(self, seat_index: int, time_step: TimeStep) -> None:
        observation, reward, terminated, truncated, info = time_step
        buffer, encoder = self.learner.buffer, self.learner.encoder
        fields = encoder.write_observation(observation, buffer.observations, seat_index)
        if encoder.action_count:
            mask = read_mask(self.interface, observation, info, encoder.action_count)
            if mask is not None and not mask.any():
                if not (terminated or truncated):
                    raise create_empty_mask_error()
                mask = None  # finished seats are often given an empty mask
            if mask is not None and encoder.observation_count and not terminated:
                record_action_mask(self.mask_cache, 0, encoder.to_observation_indices(fields), mask)
            buffer.action_masks[seat_index] = True if mask is None else mask
        if type(reward) is not float or encoder.reward_size > 1 or not abs(reward) < MAX_MAGNITUDE:
            reward = read_reward(reward, encoder.reward_size, seat_index in self._waiting_seats)
            checks.number("abs(reward)", abs(reward).max(), 0, MAX_MAGNITUDE)
        buffer.rewards[seat_index] = reward
        buffer.terminated[seat_index], buffer.truncated[seat_index] = terminated, truncated

    def _process_steps(self, seat_indices: Collection[int], rows: Array) -> None:
        learner, buffer, waiting_seats = self.learner, self.learner.buffer, self._waiting_seats
        if self.read_state:
            buffer.states[rows] = self.read_state()
        was_playing = bool(waiting_seats)
        is_last_step = (
            self._steps.item() + len(waiting_seats.intersection(seat_indices))
            >= self._last_step.item()
        )
        has_ended = any(
            buffer.terminated[seat_index] or buffer.truncated[seat_index]
            for seat_index in seat_indices
        )
        if is_last_step:  # the end of the budget is a truncation
            buffer.truncated[rows] = True
        learner.process_steps(rows)
        for seat_index in seat_indices:
            if buffer.is_waiting[seat_index]:
                waiting_seats.add(seat_index)
            else:
                waiting_seats.discard(seat_index)
        if was_playing and has_ended and not waiting_seats:
            learner.counters["episodes"] += 1

    def step(self, seat_index: int, *time_step: Any) -> Any:
        self._write_time_step(seat_index, time_step)
        self._process_steps((seat_index,), self._single_rows[seat_index])
        if seat_index not in self._waiting_seats:
            return None
        return self.learner.encoder.decode_actions(self.learner.buffer.actions[seat_index])

    def step_all(self, time_steps: dict[int, TimeStep]) -> dict[int, Any]:
        for seat_index, time_step in time_steps.items():
            self._write_time_step(seat_index, time_step)
        self._process_steps(time_steps, self._rows[sorted(time_steps)])
        actions = self.learner.encoder.decode_actions(self.learner.buffer.actions)
        if self.learner.encoder.action_size:  # a Box of shape () needs 0-d arrays
            return {
                seat_index: actions[seat_index, ...]
                for seat_index in time_steps
                if seat_index in self._waiting_seats
            }
        return {
            seat_index: actions[seat_index]
            for seat_index in time_steps
            if seat_index in self._waiting_seats
        }

    def discard_pending_actions(self) -> None:
        self._waiting_seats.clear()
        self.learner.buffer.is_waiting[:] = False
