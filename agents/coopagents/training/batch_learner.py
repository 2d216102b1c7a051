"""The interface between the training loops and a learner, and a base class that implements it."""

import math
import threading
from functools import lru_cache
from types import SimpleNamespace
from typing import ClassVar, Protocol

import numpy as np

from coopagents import schedules
from coopagents.training.budget import Budget
from coopagents.training.space_encoder import SpaceEncoder
from coopagents.training.step_buffer import AgentStepBuffer, ArraySpecs
from coopenvs.core import checks
from coopenvs.core.task import Array

type Schedule = schedules.Linear | schedules.Exponential


class TrainingInterrupted(Exception):
    """Raised by a learner to abandon a long update once its `stop_event` is set."""


class BatchLearner(Protocol):
    """One run's learner, as `BatchLoop` and `TimeStepAdapter` use it. It has no environment.

    Attributes:
        counters: The run's lifetime counters, as an array of one record. The learner increments
            `steps`, and the loop `episodes`.
        budget: The budget of the current `learn` call, or None.
        stop_event: Assigned by `BatchLoop` while it runs, and set when a thread is interrupted.
        divergence_message: The error message for an action that is not finite.
    """

    encoder: SpaceEncoder
    buffer: AgentStepBuffer
    world_count: int
    counters: Array
    budget: Budget | None
    stop_event: threading.Event | None
    divergence_message: ClassVar[str]

    def prepare_worlds(self, world_count: int) -> None:
        """Provide a `buffer` for `world_count` worlds, in which no row is waiting."""

    def process_steps(self, rows: Array, /) -> None:
        """Learn from the time steps in these `rows` of `buffer`, and choose the next actions.

        A waiting row completes a step, and any other starts an episode. Afterwards, a row has an
        action and is waiting unless it is terminated or truncated.
        """


class BaseLearner[SettingsT](BatchLearner):
    """Implements the buffer, the budget and the schedules, for any type of network.

    Args:
        state_size: The size of the global state, or 0 if the learner does not read it.
        network_indices: The network index of each seat.
        run_count: The number of learners that share the memory limit.
    """

    def __init__(
        self,
        settings: SettingsT,
        encoder: SpaceEncoder,
        state_size: int,
        network_indices: Array,
        counters: Array,
        run_count: int,
    ) -> None:
        self.settings, self.encoder, self.state_size = settings, encoder, state_size
        self.network_indices, self.counters, self.run_count = network_indices, counters, run_count
        self.world_count = 0
        self.stop_event: threading.Event | None = None
        self.budget: Budget | None = None
        self._start_counters = counters[0].copy()

    def get_default_world_count(self) -> int:
        """Return the number of worlds for the setting `worlds=None`."""
        raise NotImplementedError

    def _attach_buffer(self, buffer: AgentStepBuffer) -> None:
        """Allocate the storage for a new `buffer`. `world_count` still has its previous value."""
        raise NotImplementedError

    def flush_samples(self) -> None:
        """Train on any samples that would otherwise be unused when `learn` returns."""

    def apply_settings(self, settings: SettingsT) -> None:
        """Use the changed `settings`, or raise and keep the previous ones."""
        self.settings = settings

    def prepare_worlds(self, world_count: int) -> None:
        """Allocate a new buffer if `world_count` has changed, and otherwise keep the samples."""
        if world_count != self.world_count:
            row_count = world_count * len(self.network_indices)
            specs = AgentStepBuffer.get_array_specs(self.encoder, self.state_size, row_count)
            arrays = self.allocate_arrays(f"worlds={world_count:,}", specs)
            buffer = AgentStepBuffer(self.network_indices.repeat(world_count), **arrays)
            self._attach_buffer(buffer)
            self.buffer, self.world_count = buffer, world_count
        self.buffer.is_waiting[:] = False

    def set_budget(self, budget: Budget | None) -> None:
        """Set the budget of the `learn` call that starts now, or None when it has ended."""
        self.budget = budget
        self._start_counters = self.counters[0].copy()

    def count_spent(self, unit: str) -> int:
        """Return the `"steps"` or `"episodes"` completed since `set_budget`."""
        return self.counters[unit].item() - int(self._start_counters[unit])

    def evaluate_schedule(self, schedule: float | Schedule) -> float:
        """Return the value of `schedule` at the current counters. A float is a constant."""
        if type(schedule) is float:
            return schedule
        steps, episodes, *_ = self.counters.item()
        counters = SimpleNamespace(steps=steps, episodes=episodes)
        return schedules.evaluate_schedule(_unpack_schedule(schedule), counters)

    def allocate_arrays(self, description: str, specs: ArraySpecs) -> dict[str, Array]:
        """Return zeroed arrays, or raise if those of all runs together exceed the memory limit."""
        byte_count = sum(
            math.prod(np.ravel(shape).tolist()) * np.dtype(dtype).itemsize
            for shape, dtype in specs.values()
        )
        suffix = f" of {self.run_count:,} runs" if self.run_count > 1 else ""
        checks.check_allocation_size(description + suffix, self.run_count * byte_count)
        return {name: np.zeros(shape, dtype) for name, (shape, dtype) in specs.items()}


@lru_cache
def _unpack_schedule(schedule: float | Schedule) -> SimpleNamespace:
    """Return the compiled schedule's fields as attributes, which Python reads faster."""
    row = schedules.compile_schedules([schedule])[0]
    return SimpleNamespace(**dict(zip(row.dtype.names, row.item())))
