"""The presets of `MatrixGame(game=)`. A factory's keywords are options of that game only."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coopenvs.core import checks
from coopenvs.core.task import Array

MAX_SEATS, MAX_ACTIONS = 16, 100
# The market of Calvano, Calzolari, Denicolò and Pastorello (2020).
COST, QUALITY, DIFFERENTIATION, PRICE_MARGIN = 1.0, 2.0, 0.25, 0.1


class Game(NamedTuple):
    payoffs: Array  # [action_0, ..., action_n, seat]
    move_names: tuple[str, ...]


def create_symmetric_payoffs(own_payoffs: ArrayLike) -> Array:
    """Return both seats' payoffs, given `own_payoffs[own action, other's action]`."""
    return np.stack([own_payoffs, np.transpose(own_payoffs)], axis=-1)


def _create_common_payoff_game(payoffs: list[list[float]]) -> Game:
    return Game(np.stack([payoffs, payoffs], axis=-1), ("A", "B", "C"))


def create_stag_hunt() -> Game:
    return Game(create_symmetric_payoffs([[4, 0], [3, 3]]), ("stag", "hare"))


def create_matching_pennies() -> Game:
    return Game(np.multiply.outer([[1, -1], [-1, 1]], [1, -1]), ("heads", "tails"))


def create_rock_paper_scissors() -> Game:
    return Game(
        create_symmetric_payoffs([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]),
        ("rock", "paper", "scissors"),
    )


def create_battle_of_the_sexes() -> Game:
    return Game(np.array([[(3, 2), (0, 0)], [(0, 0), (2, 3)]]), ("boxing", "ballet"))


def create_climbing() -> Game:
    """Return the climbing game of Claus and Boutilier (1998)."""
    return _create_common_payoff_game([[11, -30, 0], [-30, 7, 6], [0, 0, 5]])


def create_penalty(*, k: float = -100) -> Game:
    """Return the penalty game of Claus and Boutilier (1998)."""
    k = checks.number("k", k)
    return _create_common_payoff_game([[10, 0, k], [0, 2, 0], [k, 0, 10]])


def create_public_goods(*, seats: int = 4, multiplier: float = 2) -> Game:
    seats = checks.check_integer("seats", seats, 2, MAX_SEATS)
    retained = np.moveaxis(np.indices((2,) * seats), 0, -1)
    pooled_payoff = checks.number("multiplier", multiplier, 0, 1e6) * (1 - retained).sum(
        axis=-1, keepdims=True
    )
    return Game(retained + pooled_payoff / seats, ("give", "keep"))


def _compute_demand[T: (float, Array)](own_price: T, other_price: T) -> T:
    own_weight, other_weight = (
        np.exp((QUALITY - price) / DIFFERENTIATION) for price in (own_price, other_price)
    )
    return own_weight / (1 + own_weight + other_weight)


def compute_profit[T: (float, Array)](own_price: T, other_price: T) -> T:
    return (own_price - COST) * _compute_demand(own_price, other_price)


@cache
def compute_nash_and_monopoly_prices() -> tuple[float, float]:
    """Return the symmetric prices at which a firm's profit, and the total profit, is stationary."""
    from scipy import optimize  # slow to import, and only this game needs it

    def compute_first_order_condition(price: float, firm_count: int) -> float:
        return DIFFERENTIATION - (price - COST) * (1 - firm_count * _compute_demand(price, price))

    nash, monopoly = (
        optimize.brentq(compute_first_order_condition, COST, 2 * QUALITY, (firm_count,))
        for firm_count in (1, 2)
    )
    return nash, monopoly


def compute_profit_gain[T: (float, Array)](mean_profit: T) -> T:
    """Return `mean_profit` rescaled so that one-shot Nash profit is 0 and monopoly profit is 1."""
    nash, monopoly = (compute_profit(price, price) for price in compute_nash_and_monopoly_prices())
    return (mean_profit - nash) / (monopoly - nash)


def create_pricing(*, prices: int = 15) -> Game:
    nash, monopoly = compute_nash_and_monopoly_prices()
    margin = PRICE_MARGIN * (monopoly - nash)
    price_grid = np.linspace(
        nash - margin, monopoly + margin, checks.check_integer("prices", prices, 2, MAX_ACTIONS)
    )
    return Game(
        create_symmetric_payoffs(compute_profit(price_grid[:, None], price_grid)),
        tuple(f"{price:.3f}" for price in price_grid),
    )


GAMES: dict[str, Callable[..., Game]] = {
    "stag-hunt": create_stag_hunt,
    "matching-pennies": create_matching_pennies,
    "rock-paper-scissors": create_rock_paper_scissors,
    "battle-of-the-sexes": create_battle_of_the_sexes,
    "climbing": create_climbing,
    "penalty": create_penalty,
    "public-goods": create_public_goods,
    "pricing": create_pricing,
}
