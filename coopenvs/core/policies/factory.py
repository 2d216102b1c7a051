"""Decides how a player is run: as a script, as a table, or by calls to Python."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.policies import players
from coopenvs.core.policies.predict_adapter import PredictAdapter
from coopenvs.core.task import Array, Task

MAX_TABULATED = 20_000  # observations; evaluating a network on more is slower than playing


class Usage(Enum):
    """What a policy is for, which decides the players that may be tabulated."""

    TRAINING = auto()  # an SB3 model may learn meanwhile, and gives no notice of it
    EVALUATION = auto()  # no player learns meanwhile
    EXACT = auto()  # a function is tabulated too, and must therefore be deterministic


@dataclass(frozen=True)
class PolicySpec:
    """The seat that a player fills. `task` is None for an environment of another library."""

    observation_space: spaces.Space
    action_space: spaces.Space
    usage: Usage
    task: Task | None = None

    @classmethod
    def from_task(cls, task: Task, usage: Usage) -> PolicySpec:
        return cls(task.observation_space, task.action_space, usage, task)

    @property
    def action_count(self) -> int:
        """The number of discrete actions, or 0."""
        return int(self.action_space.n) if isinstance(self.action_space, spaces.Discrete) else 0


@dataclass(frozen=True)
class ScriptPolicy:
    """One of the task's scripts, which compiled code plays."""

    name: str


@dataclass(frozen=True)
class TablePolicy:
    """`probabilities[observation, action]`, which compiled code samples."""

    probabilities: Array


@dataclass(frozen=True)
class PythonPolicy:
    """A player that is called in each round.

    Attributes:
        predict_adapter: Calls its `predict`, if it has one.
        has_probabilities: Whether actions are sampled from its `action_probabilities`.
    """

    player: Any
    predict_adapter: PredictAdapter | None
    has_probabilities: bool


type SeatPolicy = ScriptPolicy | TablePolicy | PythonPolicy


def create_policy(player: players.Player, spec: PolicySpec, deterministic: bool) -> SeatPolicy:
    """Return the fastest form in which `player`, already selected for its seat, can be run."""
    player = players.resolve_script(player)
    if isinstance(player, str):
        scripts = spec.task.scripts if spec.task else ()
        return ScriptPolicy(
            checks.check_choice("strategy", player, dict.fromkeys((*scripts, "random")))
        )
    sizes = spec.observation_space, spec.action_count
    if players.is_table(player):
        return TablePolicy(players.to_probability_table(player, *sizes))
    if spec.task and _can_tabulate(player, spec.task, spec.usage):
        observations = spec.task.decode_observations(np.arange(spec.task.observation_count))
        table = players.compute_probabilities(
            player, *sizes, observations, spec.task.legal, deterministic
        )
        if table is not None:
            return TablePolicy(table)
    return PythonPolicy(
        player,
        PredictAdapter(player, deterministic) if players.has_predict(player) else None,
        bool(spec.action_count) and players.has_own_method(player, "action_probabilities"),
    )


def _can_tabulate(player: players.Player, task: Task, usage: Usage) -> bool:
    if not (task.has_indices and task.action_count) or task.rules.mask:
        return False
    if (usage is not Usage.EXACT and not players.is_agent_object(player)) or (
        usage is Usage.TRAINING and players.is_sb3(player)
    ):
        return False
    is_tabular = isinstance(player, players.BuiltinPlayer) and player.is_tabular
    return is_tabular or task.observation_count <= MAX_TABULATED
