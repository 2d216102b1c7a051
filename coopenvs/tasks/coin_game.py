"""The Coin Game (after Lerer and Peysakhovich 2017), in JaxMARL's form with two coins."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.outcome import Outcome
from coopenvs.core.randomness import below
from coopenvs.core.task import OPTIMUM, Array, Record, Rules, Task

RIGHT, LEFT, DOWN, UP, STAY = range(5)
ROW_STEP, COL_STEP = np.array([0, 0, 1, -1, 0]), np.array([1, -1, 0, 0, 0])
SELF, OTHER, OWN_COIN, OTHER_COIN = range(4)  # channels of the grid observation
COIN = 2  # index of the first coin; the pieces are the two players, then their coins
COIN_REWARD, COIN_LOSS_PENALTY = 1.0, 2.0
SCRIPTS = ("any-coin", "own-coins", "retaliator", "random")
ANY_COIN, OWN_COINS, RETALIATOR = range(3)
MAX_SIDE, MAX_INDEXED_CELLS = 100, 256
PIECE_FIELDS = (
    ("row", np.int32),
    ("col", np.int32),
    ("action", np.int8),
    ("took_own", np.bool_),
    ("took_others", np.bool_),
    ("wronged", np.bool_),  # lost a coin since it last took the other's; read only by scripts
)


class Config(NamedTuple):
    rows: int
    cols: int


class IndexConfig(Config):
    """Config type that selects the rules with index observations."""


@rule
def _wrap_coordinate(coordinate: int, length: int) -> int:
    return coordinate + length * (int(coordinate < 0) - int(coordinate >= length))


@rule
def _compute_next_position(config: Config, player: Record, action: int) -> tuple[int, int]:
    row, col = player.row + ROW_STEP[np.uint64(action)], player.col + COL_STEP[np.uint64(action)]
    return _wrap_coordinate(row, config.rows), _wrap_coordinate(col, config.cols)


@rule
def _is_at(piece: Record, row: int, col: int) -> bool:
    return (piece.row == row) & (piece.col == col)


@rule
def _randomize_position(config: Config, world: Record, piece: Record) -> None:
    piece.row, piece.col = below(world, config.rows), below(world, config.cols)


@rule
def reset(config: Config, world: Record, pieces: Array) -> None:
    for index in range(4):
        piece = pieces[index]
        _randomize_position(config, world, piece)
        piece.action = -1
        piece.took_own = piece.took_others = piece.wronged = False


@rule
def step(config: Config, world: Record, pieces: Array, actions: Array, rewards: Array) -> bool:
    for seat in range(2):
        player = pieces[seat]
        row, col = _compute_next_position(config, player, actions[seat])
        player.row, player.col, player.action = row, col, actions[seat]
        player.took_own = _is_at(pieces[COIN + seat], row, col)
        player.took_others = _is_at(pieces[COIN + 1 - seat], row, col)
    for seat in range(2):
        player, other = pieces[seat], pieces[1 - seat]
        coin_count = int(player.took_own) + int(player.took_others)
        rewards[seat, 0] = COIN_REWARD * coin_count - COIN_LOSS_PENALTY * int(other.took_others)
        # Taking both coins from one cell is not a theft, since neither can be taken separately.
        is_theft = other.took_others & (not other.took_own)
        player.wronged = is_theft | (player.wronged & (not player.took_others))
        if player.took_own | other.took_others:
            _randomize_position(config, world, pieces[COIN + seat])
    return False


@rule
def _get_channel_piece(pieces: Array, seat: int, channel: int) -> Record:
    return pieces[channel ^ seat]


@rule
def observe_grid(config: Config, world: Record, pieces: Array, observations: Array) -> None:
    observations[:] = 0
    for seat in range(2):
        for channel in range(4):
            piece = _get_channel_piece(pieces, seat, channel)
            observations[seat, np.uint64(4 * (piece.row * config.cols + piece.col) + channel)] = 1


@rule
def observe_index(config: Config, world: Record, pieces: Array, seat: int) -> int:
    player, index = pieces[seat], 0
    for channel in range(OTHER, 4):
        piece = _get_channel_piece(pieces, seat, channel)
        index = index * config.rows + _wrap_coordinate(piece.row - player.row, config.rows)
        index = index * config.cols + _wrap_coordinate(piece.col - player.col, config.cols)
    return index


@rule
def describe(config: Config, world: Record, pieces: Array, seat: int) -> tuple[np.int64, ...]:
    player = pieces[seat]
    return (
        np.int64(player.took_own),
        np.int64(player.took_others),
        np.int64(pieces[1 - seat].action),
    )


@rule
def _compute_distance(config: Config, piece: Record, row: int, col: int) -> int:
    row_distance, col_distance = abs(piece.row - row), abs(piece.col - col)
    return min(row_distance, config.rows - row_distance) + min(
        col_distance, config.cols - col_distance
    )


@rule
def script(
    config: Config, world: Record, pieces: Array, seat: int, script: int, weights: Array
) -> None:
    """Give equal weight to the actions that minimise the distance to a target coin."""
    player = pieces[seat]
    max_distance = config.rows + config.cols
    targets_other_coin = (script == ANY_COIN) | ((script == RETALIATOR) & player.wronged)
    min_distance = max_distance
    for action in range(5):
        row, col = _compute_next_position(config, player, action)
        distance = _compute_distance(config, pieces[COIN + seat], row, col)
        other_coin_distance = _compute_distance(config, pieces[COIN + 1 - seat], row, col)
        avoidance_penalty = max_distance * int((other_coin_distance == 0) & (distance > 0))
        distance = (
            min(distance, other_coin_distance)
            if targets_other_coin
            else distance + avoidance_penalty
        )
        weights[action] = distance
        min_distance = min(min_distance, distance)
    for action in range(5):
        weights[action] = weights[action] == min_distance


def _create_rules(config_class: type[Config], observe: Callable[..., int | None]) -> Rules:
    return Rules(
        config_class,
        reset,
        step,
        observe,
        actions=5,
        seats=2,
        piece=PIECE_FIELDS,
        info=("own_coins", "other_coins", "other_action"),
        describe=describe,
        script=script,
    )


_RULES = {
    "grid": _create_rules(Config, observe_grid),
    "index": _create_rules(IndexConfig, observe_index),
}


class CoinGame(Task):
    """Two players collect coins on a torus: +1 for any coin, -2 when the other takes one's own.

    Args:
        size: The board's side, or (rows, cols).
        observation: `"grid"` for a flat one-hot encoding of the board, or `"index"` for an integer
            that encodes the positions of the other three pieces relative to the player.
    """

    seats = ("player_0", "player_1")
    pieces = 4
    gamma = 0.96
    scripts = SCRIPTS
    reward_bounds = ((-COIN_LOSS_PENALTY, 2 * COIN_REWARD),)
    renderer = "coopenvs.render.coin_game"
    state_fields = ("row", "col")
    script_fields = ("wronged",)
    size_options = ("size",)

    def __init__(self, *, size: int | Sequence[int] = 3, observation: str = "grid") -> None:
        rows, cols = checks.check_grid_shape("size", size, 2, MAX_SIDE)
        self.rules = _RULES[checks.check_choice("observation", observation, _RULES)]
        self.config = self.rules.config(rows, cols)
        if observation == "grid":
            self.observation_space = spaces.Box(0, 1, (4 * rows * cols,), np.float32)
        elif rows * cols <= MAX_INDEXED_CELLS:
            self.observation_space = spaces.Discrete((rows * cols) ** 3)
        else:
            checks.raise_invalid_value(
                "size", size, f'at most {MAX_INDEXED_CELLS} cells for observation="index"'
            )

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        rows, cols = self.config
        return {"row": (0, rows - 1), "col": (0, cols - 1), "action": (-1, STAY)}

    def reference(self, all_seats: bool) -> str:
        return OPTIMUM

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        own_coins, other_coins = outcome.per_step("own_coins"), outcome.per_step("other_coins")
        coins = own_coins + other_coins
        return {"own_coin_share": own_coins / coins if coins else float("nan"), "coins": coins}
