"""The iterated Prisoner's Dilemma and Chicken (Sterne 2002, chapter 5), and their strategies."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.outcome import Outcome
from coopenvs.core.task import OPTIMUM, Array, Record, Rules
from coopenvs.tasks.matrix import rules
from coopenvs.tasks.matrix.presets import Game, create_symmetric_payoffs
from coopenvs.tasks.matrix.rules import count_histories, extend_history, rounds_of
from coopenvs.tasks.matrix.task import MatrixGame

COOPERATE, DEFECT = 0, 1
# A strategy's memory holds two rounds of the 4 joint actions, and whether the other ever defected.
_PARTIAL_HISTORY_COUNT, _FULL_HISTORY_COUNT = count_histories(4, 2)
_MEMORIES = [
    (rounds_of(memory >> 1), bool(memory & 1))
    for memory in range(2 * (_PARTIAL_HISTORY_COUNT + _FULL_HISTORY_COUNT))
]


class Config(rules.Config):
    """Config type that selects the rules for two seats with two actions."""


@rule
def update_memory(memory: int, own_action: int, other_action: int) -> int:
    """Return `memory` after one round. It is `2 * history + whether the other ever defected`."""
    return 2 * extend_history(
        memory >> 1, 2 * own_action + other_action, 4, _PARTIAL_HISTORY_COUNT, _FULL_HISTORY_COUNT
    ) + (memory & 1 | other_action)


@rule
def reset(config: Config, world: Record, players: Array) -> None:
    rules.reset(config, world, players)
    players[0].memory = players[1].memory = 0


@rule
def step(config: Config, world: Record, players: Array, actions: Array, rewards: Array) -> bool:
    terminated = rules.step(config, world, players, actions, rewards)
    for seat in range(2):
        player = players[seat]
        player.memory = update_memory(player.memory, player.move, players[1 - seat].move)
    return terminated


@rule
def script_memory(config: Config, world: Record, players: Array, seat: int) -> int:
    return players[seat].memory


@lru_cache
def _create_strategies(
    *payoffs: float,
) -> dict[str, Callable[[list[tuple[int, ...]], bool], float]]:
    """Return, by name, functions from (last rounds, other ever defected) to P(cooperate).

    `payoffs` are R, S, T and P.
    """

    def create_memory_one(*probabilities: float, first: float = 1.0) -> Callable[..., float]:
        """Return a strategy that cooperates with `probabilities` after CC, CD, DC and DD.

        The seat's own action is first in each pair. `first` applies to the first round.
        """
        return lambda rounds, _: probabilities[2 * rounds[0][0] + rounds[0][1]] if rounds else first

    generosity = _compute_generosity(*payoffs)
    return {
        "tit-for-tat": create_memory_one(1, 0, 1, 0),
        "cooperator": create_memory_one(1, 1, 1, 1),
        "defector": create_memory_one(0, 0, 0, 0, first=0),
        "random": create_memory_one(0.5, 0.5, 0.5, 0.5, first=0.5),
        "alternator": create_memory_one(0, 0, 1, 1),
        "tit-for-two-tats": lambda rounds, _: [other for _, other in rounds] != [DEFECT, DEFECT],
        "suspicious-tit-for-tat": create_memory_one(1, 0, 1, 0, first=0),
        "generous-tit-for-tat": create_memory_one(1, generosity, 1, generosity),
        "grudger": lambda _, other_defected: not other_defected,
        "win-stay-lose-shift": create_memory_one(1, 0, 0, 1),
        "joss": create_memory_one(0.9, 0, 0.9, 0),
        "extortioner": create_memory_one(*_compute_extortion_probabilities(*payoffs)),
    }


def _compute_generosity(r: float, s: float, t: float, p: float) -> float:
    """Return the highest probability of forgiving a defection that a defector cannot exploit."""
    if r <= s or t <= p:
        return 0.0
    return float(np.clip(min(1 - (t - r) / (r - s), (r - p) / (t - p)), 0, 1))


def _compute_extortion_probabilities(r: float, s: float, t: float, p: float) -> tuple[float, ...]:
    """Return the cooperation probabilities of Extort-2, whose surplus over P is twice the other's.

    If the payoffs admit no such strategy, return the probabilities for Axelrod's payoffs.
    """
    probabilities = (
        1 - (r - p) / 18,
        1 - (p - s + 2 * (t - p)) / 18,
        (2 * (p - s) + t - p) / 18,
        0.0,
    )
    return (
        probabilities
        if all(0 <= probability <= 1 for probability in probabilities)
        else _compute_extortion_probabilities(3, 0, 5, 1)
    )


class PrisonersDilemma(MatrixGame):
    """Two players cooperate (0) or defect (1) in repeated rounds.

    Args:
        payoffs: (R, S, T, P): for cooperating with a cooperator and with a defector, then for
            defecting against each. Defaults to the thesis's payoffs for this game.
        memory: The number of rounds in an observation.
        noise: The probability that an action is flipped.
        continue_prob: The probability of another round.
    """

    rules = Rules(
        Config,
        reset,
        step,
        rules.observe,
        actions=2,
        seats=2,
        piece=(*rules.PLAYER_FIELDS, ("memory", np.int64)),
        info=("action", "other_action"),
        describe=rules.both_moves,
        memory=script_memory,
    )
    script_fields = ("memory",)
    game = None
    default_payoffs = (-1, -3, 0, -2)
    move_names = ("cooperate", "defect")

    def __init__(
        self,
        *,
        payoffs: Sequence[float] | None = None,
        memory: int = 1,
        noise: float = 0.0,
        continue_prob: float = 1.0,
    ) -> None:
        payoff_values = checks.check_sequence(
            "payoffs", self.default_payoffs if payoffs is None else payoffs, 4
        )
        own_payoffs = np.array(
            [checks.number("payoffs", payoff) for payoff in payoff_values]
        ).reshape(2, 2)
        game = Game(create_symmetric_payoffs(own_payoffs), self.move_names)
        self._configure_game(self.rules, game, memory, noise, continue_prob)
        self.scripts = tuple(_create_strategies(*own_payoffs.flat))

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return super().field_bounds(rounds) | {"memory": (0, len(_MEMORIES) - 1)}

    def script(self, name: str, seat: int) -> Array:
        strategy = _create_strategies(*self.own_payoffs(seat).flat)[name]
        probabilities = np.array([strategy(*memory) for memory in _MEMORIES], float)
        return np.column_stack([probabilities, 1 - probabilities])

    def recall(self, memories: Array, observations: Array) -> Array:
        pairs = zip(memories.tolist(), super().recall(memories, observations).tolist(), strict=True)
        return np.array(
            [
                update_memory(memory, *rounds_of(last_round)[0]) if last_round else 0
                for memory, last_round in pairs
            ]
        )

    def reference(self, all_seats: bool) -> str:
        return "cooperator" if all_seats else OPTIMUM

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        return {"cooperation": 1 - outcome.per_step("action")}


class Chicken(PrisonersDilemma):
    """Two drivers swerve (0) or drive straight (1). Takes `PrisonersDilemma`'s options."""

    default_payoffs = (0, -10, 10, -100)
    move_names = ("swerve", "straight")
