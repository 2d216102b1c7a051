"""Blackjack (Sterne 2002, chapter 3), and the textbook game that it simplifies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.model import Model, explore
from coopenvs.core.randomness import below
from coopenvs.core.task import OPTIMUM, Array, Record, Rules, Task

STICK, HIT = 0, 1
ACE, TWENTY_ONE, BUST = 1, 21, 22
TEXTBOOK_SHAPE = (32, 11, 2)  # (total, dealer's upcard, usable ace)

# (points, has an ace, dealer's upcard or 0 if it is not observed, is a natural)
type _State = tuple[int, bool, int, bool]


class Config(NamedTuple):
    deck: Array
    dealer_stands: int
    textbook: bool


@rule
def draw_card(config: Config, world: Record) -> int:
    return int(config.deck[below(world, len(config.deck))])


@rule
def compute_total(config: Config, points: int, has_ace: bool) -> int:
    """Return a hand's total, given `points` with aces counted as 1.

    Under textbook rules, one ace counts as 11 if the total does not exceed 21.
    """
    return points + 10 * int(config.textbook & has_ace & (points + 10 <= TWENTY_ONE))


@rule
def is_natural(config: Config, first_card: int, second_card: int) -> bool:
    return (
        compute_total(config, first_card + second_card, (first_card == ACE) | (second_card == ACE))
        == TWENTY_ONE
    )


@rule
def compute_payoff(
    player_total: int, natural: bool, dealer_total: int, dealer_natural: bool
) -> int:
    """Return the reward for sticking: 1, 0 or -1.

    A player's natural beats every hand but another natural. A dealer's natural counts as 21.
    """
    player_wins = (
        (dealer_total > TWENTY_ONE)
        | (player_total > dealer_total)
        | (natural & (not dealer_natural))
    )
    return int(player_wins) - int((not player_wins) & (player_total < dealer_total))


@rule
def encode_observation(config: Config, points: int, has_ace: bool, upcard: int) -> int:
    if not config.textbook:
        return min(points, BUST)
    hand_total = compute_total(config, points, has_ace)
    return (hand_total * TEXTBOOK_SHAPE[1] + upcard) * TEXTBOOK_SHAPE[2] + int(hand_total != points)


@rule
def reset(config: Config, world: Record, pieces: Array) -> None:
    first_card, second_card = draw_card(config, world), draw_card(config, world)
    world.points = first_card + second_card
    world.has_ace = (first_card == ACE) | (second_card == ACE)
    world.natural = is_natural(config, first_card, second_card)
    world.shown = draw_card(config, world)
    world.dealer = 0


@rule
def step(config: Config, world: Record, pieces: Array, actions: Array, rewards: Array) -> bool:
    card = draw_card(config, world)
    if actions[0] == HIT:
        world.points += card
        world.has_ace |= card == ACE
        world.natural = False
        is_bust = world.points > TWENTY_ONE
        rewards[0, 0] -= is_bust
        return is_bust
    dealer_natural = is_natural(config, world.shown, card)
    points, has_ace = world.shown + card, (world.shown == ACE) | (card == ACE)
    while compute_total(config, points, has_ace) < config.dealer_stands:
        card = draw_card(config, world)
        points += card
        has_ace |= card == ACE
    world.dealer = compute_total(config, points, has_ace)
    player_total = compute_total(config, world.points, world.has_ace)
    rewards[0, 0] += compute_payoff(player_total, world.natural, world.dealer, dealer_natural)
    return True


@rule
def observe(config: Config, world: Record, pieces: Array, seat: int) -> int:
    return encode_observation(config, world.points, world.has_ace, world.shown)


class Blackjack(Task):
    """Hit or stick against a dealer.

    Args:
        dealer_stands: The total at which the dealer stops: 16, or 17 under textbook rules.
        deck: Equally likely cards from 1 to 10, drawn with replacement.
        rules: `"sterne"`, or `"textbook"` for Sutton and Barto's example 5.1.
    """

    rules = Rules(
        Config,
        reset,
        step,
        observe,
        actions=2,
        seats=1,
        world=(
            ("points", np.int16),
            ("shown", np.int16),  # the dealer's first card
            ("dealer", np.int16),  # the dealer's final total, or 0
            ("has_ace", np.bool_),
            ("natural", np.bool_),
        ),
    )
    reward_bounds = ((-1.0, 1.0),)
    renderer = "coopenvs.render.blackjack"

    def __init__(
        self,
        *,
        dealer_stands: int | None = None,
        deck: Sequence[int] = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10),
        rules: str = "sterne",
    ) -> None:
        textbook = checks.check_choice("rules", rules, ("sterne", "textbook")) == "textbook"
        if dealer_stands is None:
            dealer_stands = 17 if textbook else 16
        cards = [
            checks.check_integer("deck", card, 1, 10)
            for card in checks.check_sequence("deck", deck, 1, 1000)
        ]
        self.config = Config(
            np.array(cards, np.int64),
            checks.check_integer("dealer_stands", dealer_stands, 2, 21),
            textbook,
        )
        self.observation_space = (
            spaces.MultiDiscrete(list(TEXTBOOK_SHAPE)) if textbook else spaces.Discrete(BUST + 1)
        )

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return {"points": (2, TWENTY_ONE + 10), "shown": (ACE, 10), "dealer": (0, TWENTY_ONE + 9)}

    def reference(self, all_seats: bool) -> str:
        return OPTIMUM

    def model(self, seat: int, others: dict[int, tuple[Array, bool]]) -> Model:
        """Return the transition model, enumerated over `_State` tuples."""
        config = self.config
        card_probabilities = [
            (card, count / len(config.deck))
            for card, count in Counter(config.deck.tolist()).items()
        ]
        pair_probabilities = [
            (first, second, p * q)
            for first, p in card_probabilities
            for second, q in card_probabilities
        ]

        @cache
        def compute_dealer_totals(points: int, has_ace: bool) -> dict[int, float]:
            if compute_total(config, points, has_ace) >= config.dealer_stands:
                return {compute_total(config, points, has_ace): 1.0}
            totals: dict[int, float] = defaultdict(float)
            for card, probability in card_probabilities:
                for final_total, total_probability in compute_dealer_totals(
                    points + card, has_ace or card == ACE
                ).items():
                    totals[final_total] += probability * total_probability
            return totals

        def iterate_outcomes(
            state: _State, action: int
        ) -> Iterator[tuple[float, _State, float, bool]]:
            points, has_ace, upcard, natural = state
            if points > TWENTY_ONE:
                yield 1.0, state, 0.0, True
            elif action == HIT:
                for card, probability in card_probabilities:
                    is_bust = points + card > TWENTY_ONE
                    next_state = (points + card, has_ace or card == ACE, upcard, False)
                    yield probability, next_state, -float(is_bust), is_bust
            else:
                dealer_hands = (
                    [(upcard, card, probability) for card, probability in card_probabilities]
                    if upcard
                    else pair_probabilities
                )
                player_total = compute_total(config, points, has_ace)
                for first_card, second_card, probability in dealer_hands:
                    dealer_natural = is_natural(config, first_card, second_card)
                    for final_total, total_probability in compute_dealer_totals(
                        first_card + second_card, ACE in (first_card, second_card)
                    ).items():
                        yield (
                            probability * total_probability,
                            state,
                            compute_payoff(player_total, natural, final_total, dealer_natural),
                            True,
                        )

        start_probabilities: dict[_State, float] = defaultdict(float)
        for first_card, second_card, probability in pair_probabilities:
            for upcard, upcard_probability in card_probabilities if config.textbook else [(0, 1.0)]:
                natural = is_natural(config, first_card, second_card)
                start_probabilities[
                    first_card + second_card, ACE in (first_card, second_card), upcard, natural
                ] += probability * upcard_probability

        # A natural has the same observation as a drawn 21 but a higher expected reward, so it is
        # mapped to a state index of the unused total 0.
        def get_state_index(state: _State) -> int:
            points, has_ace, upcard, natural = state
            return (
                encode_observation(config, 0, False, upcard)
                if natural
                else encode_observation(config, points, has_ace, upcard)
            )

        model = explore(
            start_probabilities, iterate_outcomes, get_state_index, self.observation_count, 2
        )
        state_observations = np.arange(model.states)
        for state in start_probabilities:
            state_observations[get_state_index(state)] = encode_observation(config, *state[:3])
        return replace(model, seen_as=state_observations)
