"""A repeated game of any number of seats and actions."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from coopenvs.core import checks
from coopenvs.core.outcome import Outcome
from coopenvs.core.task import OPTIMUM, Array, Rules, Task
from coopenvs.tasks.matrix import presets
from coopenvs.tasks.matrix.presets import GAMES, MAX_ACTIONS, Game
from coopenvs.tasks.matrix.rules import GROUP_RULES, NO_MOVE, PAIR_RULES, count_histories

MAX_MEMORY, MAX_JOINT_ACTIONS, MAX_OBSERVATIONS = 8, 2**16, 2**24
_PAYOFF_LAYOUTS = {  # option name: (seat axis, layout description)
    "payoffs": (-1, "[move_0, ..., move_n, seat], as in (3, 3, 2) or (2, 2, 2, 3)"),
    "payoff_matrices": (0, "[seat, move_0, ..., move_n], as in (2, 3, 3) or (3, 2, 2, 2)"),
}


def _infer_shape(payoffs: Any) -> tuple[int, ...]:
    """Return the shape that the first entries of `payoffs` imply, without converting it."""
    shape: list[int] = []
    while checks.is_sequence(payoffs) and len(payoffs[:1]) and len(shape) < 64:
        shape.append(len(payoffs[: 2**31]))
        payoffs = payoffs[0]
    return tuple(shape)


def _check_payoff_entries(
    name: str, subarray: object, shape: tuple[int, ...], indices: list[int]
) -> Any:
    """Return `subarray` as nested lists of floats, validating each entry.

    NumPy's conversion would expand a ragged entry and parse strings as numbers.
    """
    if len(indices) == len(shape):
        return checks.number(f"{name}{indices}", subarray)
    entries = checks.check_sequence(f"{name}{indices}", subarray, shape[len(indices)])
    return [
        _check_payoff_entries(name, entry, shape, [*indices, index])
        for index, entry in enumerate(entries)
    ]


def _contains_matrix(payoffs: object) -> bool:
    """Return whether `payoffs` is a list or tuple that contains a NumPy matrix."""
    return isinstance(payoffs, list | tuple) and any(
        isinstance(item, np.ndarray) and item.ndim > 1 for item in payoffs
    )


def _create_custom_game(name: str, payoffs: Any) -> Game:
    if name == "payoffs" and _contains_matrix(payoffs):
        raise ValueError(
            "payoffs is a sequence of NumPy matrices, which is ambiguous. For one matrix per seat, "
            "pass payoff_matrices=(A, B). Otherwise pass one array [move_0, ..., move_n, seat]"
        )
    seat_axis, layout = _PAYOFF_LAYOUTS[name]
    shape = _infer_shape(payoffs)
    seat_count = len(shape) - 1
    action_count = shape[1] if seat_count > 1 else 0
    expected = (
        (seat_count, *[action_count] * seat_count)
        if seat_axis == 0
        else (*[action_count] * seat_count, seat_count)
    )
    if shape != expected or action_count < 2:
        raise ValueError(
            f"{name} has shape {shape}: it must be {layout}, for two or more seats that each have "
            "the same two or more actions"
        )
    if action_count > MAX_ACTIONS or action_count**seat_count > MAX_JOINT_ACTIONS:
        raise ValueError(
            f"{name} has shape {shape}: a game may have at most {MAX_ACTIONS} actions "
            f"and {MAX_JOINT_ACTIONS:,} joint actions"
        )
    is_numeric_array = isinstance(payoffs, np.ndarray) and payoffs.dtype.kind in "iuf"
    if not (is_numeric_array and np.abs(payoffs, dtype=float).max() <= checks.MAX_REWARD):
        payoffs = _check_payoff_entries(
            name, payoffs.tolist() if is_numeric_array else payoffs, shape, []
        )
    return Game(np.moveaxis(payoffs, seat_axis, -1), tuple(map(str, range(action_count))))


def _create_game(game: str | None, tables: dict[str, Any], options: dict[str, Any]) -> Game:
    if len(tables) + (game is not None) > 1:
        raise ValueError("Pass only one of game=, payoffs= and payoff_matrices=")
    factory = None if tables else GAMES[checks.check_choice("game", game, GAMES)]
    game_options = {name: value for name, value in options.items() if value is not None}
    for name in game_options:
        option_game = next(
            key
            for key, candidate in GAMES.items()
            if name in inspect.signature(candidate).parameters
        )
        if option_game != game:
            raise ValueError(f"{name} is an option of game={option_game!r} only")
    return factory(**game_options) if factory else _create_custom_game(*tables.popitem())


class MatrixGame(Task):
    """A repeated game in which all seats act simultaneously and a payoff table gives rewards.

    Args:
        game: `"stag-hunt"` (the default), `"matching-pennies"`, `"rock-paper-scissors"`,
            `"battle-of-the-sexes"`, `"climbing"`, `"penalty"`, `"public-goods"` or `"pricing"`.
        payoffs: Instead of `game`, an array `[move_0, ..., move_n, seat]`.
        payoff_matrices: Instead of `game`, an array `[move_0, ..., move_n]` for each seat.
        memory: The number of rounds in an observation.
        noise: The probability that an action is replaced by another.
        continue_prob: The probability of another round.
        k: In `"penalty"`, the payoff for miscoordinating; -100 by default.
        seats: In `"public-goods"`, the number of seats; 4 by default.
        multiplier: In `"public-goods"`, the factor applied to contributions; 2 by default.
        prices: In `"pricing"`, the number of prices; 15 by default.

    Attributes:
        payoffs: `[move_0, ..., move_n, seat]`, read-only.
        move_names: A name for each action.
    """

    gamma = 0.95
    renderer = "coopenvs.render.matrix"
    state_fields = ("history",)
    script_fields = ("move",)
    size_options: tuple[str, ...] = ("memory",)

    def __init__(
        self,
        *,
        game: str | None = None,
        payoffs: ArrayLike | None = None,
        payoff_matrices: ArrayLike | None = None,
        memory: int = 1,
        noise: float = 0.0,
        continue_prob: float = 1.0,
        k: float | None = None,
        seats: int | None = None,
        multiplier: float | None = None,
        prices: int | None = None,
    ) -> None:
        tables = {"payoffs": payoffs, "payoff_matrices": payoff_matrices}
        tables = {name: table for name, table in tables.items() if table is not None}
        self.game = "stag-hunt" if game is None and not tables else game
        options = {"k": k, "seats": seats, "multiplier": multiplier, "prices": prices}
        selected_game = _create_game(self.game, tables, options)
        rules = PAIR_RULES if selected_game.payoffs.shape[-1] == 2 else GROUP_RULES
        self._configure_game(rules, selected_game, memory, noise, continue_prob)
        self.size_options += tuple(name for name in ("seats", "prices") if options[name])
        self.scripts = (
            "best-reply",
            "tit-for-tat",
            "cooperator",
            "random",
            *(f"always-{action}" for action in range(self.config.action_count)),
        )

    def _configure_game(
        self, rules: Rules, game: Game, memory: int, noise: float, continue_prob: float
    ) -> None:
        *_, action_count, seat_count = game.payoffs.shape
        self.memory = checks.check_integer("memory", memory, 0, MAX_MEMORY)
        history_sizes = count_histories(action_count**seat_count, self.memory)
        if sum(history_sizes) > MAX_OBSERVATIONS:
            raise ValueError(
                f"memory={memory} gives {sum(history_sizes):,} observations in a game of "
                f"{seat_count} seats and {action_count} actions: the limit is {MAX_OBSERVATIONS:,}"
            )
        table = np.array(game.payoffs, float, order="C").reshape(-1, seat_count)
        self.rules, self.move_names = rules, game.move_names
        self.config = rules.config(
            table,
            action_count,
            *history_sizes,
            checks.number("noise", noise, 0, 1),
            checks.number("continue_prob", continue_prob, 0, 1),
        )
        self.seats = tuple(f"player_{seat}" for seat in range(seat_count))
        self.observation_space = spaces.Discrete(sum(history_sizes))
        self.action_space = spaces.Discrete(action_count)
        self.reward_bounds = ((min(table.min(), 0), max(table.max(), 0)),)

    @property
    def payoffs(self) -> Array:
        view = self.config.payoffs.reshape(*[self.config.action_count] * len(self.seats), -1)
        view.flags.writeable = False
        return view

    def own_payoffs(self, seat: int) -> Array:
        """Return the payoffs of `seat`, indexed `[own action, the next seat's action, ...]`."""
        return self.payoffs[..., seat].transpose(*range(seat, len(self.seats)), *range(seat))

    def script(self, name: str, seat: int) -> Array:
        """Return action probabilities: a row for round 1, then one per previous joint action."""
        checks.check_choice("strategy", name, self.scripts)
        own_payoffs, one_hot = self.own_payoffs(seat), np.eye(self.config.action_count)
        totals = self.payoffs.sum(axis=-1)
        cooperative_row = one_hot[np.unravel_index(totals.argmax(), totals.shape)[seat]]
        if name == "best-reply":
            # [others' joint action, own action]
            reply_payoffs = own_payoffs.reshape(len(own_payoffs), -1).T
            values = np.vstack(
                [reply_payoffs.mean(axis=0), np.tile(reply_payoffs, (len(own_payoffs), 1))]
            )
            weights = (
                values >= values.max(axis=1, keepdims=True) - 1e-12 * np.abs(own_payoffs).max()
            )
        elif name == "tit-for-tat":  # copies a uniformly sampled other seat
            other_actions = np.indices(own_payoffs.shape).reshape(own_payoffs.ndim, -1)[1:]
            weights = np.vstack(
                [cooperative_row, sum(one_hot[actions] for actions in other_actions)]
            )
        else:
            rows = {f"always-{action}": row for action, row in enumerate(one_hot)}
            rows |= {"cooperator": cooperative_row, "random": np.ones(len(own_payoffs))}
            weights = np.tile(rows[name], (1 + own_payoffs.size, 1))
        return weights / weights.sum(axis=1, keepdims=True)

    def recall(self, memories: Array, observations: Array) -> Array:
        if not self.memory:
            raise ValueError(
                "With memory=0, observations contain no actions: pass the script as others="
            )
        return np.where(observations > 0, 1 + (observations - 1) % len(self.config.payoffs), 0)

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return {
            "move": (NO_MOVE, self.action_count - 1),
            "history": (0, self.observation_count - 1),
        }

    def reference(self, all_seats: bool) -> str | None:
        totals = self.config.payoffs.sum(axis=1)
        is_constant_sum = np.ptp(totals) <= 1e-12 * np.abs(self.config.payoffs).max()
        return None if all_seats and is_constant_sum else OPTIMUM

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        payoff = float(outcome.own_returns.mean(axis=1).sum() / max(outcome.lengths.sum(), 1))
        metrics = {"payoff": payoff}
        if self.game in ("stag-hunt", "public-goods"):
            metrics["cooperation"] = 1 - outcome.per_step("action")
        if self.game == "pricing":
            metrics["profit_gain"] = float(presets.compute_profit_gain(payoff))
        return metrics
