from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coopenvs import exact
from coopenvs.core.compiling import create_record_dtype, rule
from coopenvs.core.model import explore
from coopenvs.core.randomness import BRANCHING_FIELDS, STREAM_DTYPE, below, chance, uniform
from coopenvs.core.task import Rules, Task
from coopenvs.exact.validation import validate_state_fields
from coopenvs.tasks.maze import Maze
from coopenvs.views.single import SingleEnv

ROLL, BANK = 0, 1
NO_FAULT, CONTINUOUS, ENDLESS, STOCHASTIC_OBSERVATION = range(4)


class Config(NamedTuple):
    fault: int


@rule
def reset(config, world, pieces):
    world.pot, world.rolls = 0, 0
    world.may_bank = chance(world, 0.5)


@rule
def roll_die(config, world):
    if config.fault == CONTINUOUS:
        return int(3 * uniform(world))
    while config.fault == ENDLESS and not chance(world, 0.5):
        pass
    return below(world, 3)


@rule
def step(config, world, pieces, actions, rewards):
    """Add a roll of 0, 1 or 2 to the pot, at most twice. A 0 loses it; banking is rewarded."""
    if actions[0] == BANK:
        rewards[0, 0] = world.pot
        return True
    face = roll_die(config, world)
    world.pot += face
    world.rolls += 1
    return face == 0 or world.rolls > 2


@rule
def observe(config, world, pieces, seat):
    return below(world, 7) if config.fault == STOCHASTIC_OBSERVATION else world.pot


@rule
def mask(config, world, pieces, seat, mask):
    mask[ROLL], mask[BANK] = 1, world.may_bank


class Pig(Task):
    fields = (("pot", np.int8), ("rolls", np.int16), ("may_bank", np.bool_))
    rules = Rules(Config, reset, step, observe, actions=2, seats=1, world=fields, mask=mask)
    observation_space = spaces.Discrete(7)

    def __init__(self, fault=NO_FAULT, state_fields=("pot", "rolls", "may_bank")):
        self.config, self.state_fields = Config(fault), state_fields


def test_chance_consumes_stream_like_uniform():
    first, second = np.zeros(2, STREAM_DTYPE)
    with np.errstate(over="ignore"):
        for probability in np.linspace(0, 1, 50):
            assert chance(first, probability) == (uniform(second) < probability)


def test_branching_stream_visits_each_outcome_once():
    stream, outcomes, path = (
        np.zeros(1, create_record_dtype(("rng", np.uint64), *BRANCHING_FIELDS))[0],
        {},
        0,
    )
    while path or not outcomes:
        stream.draws_path, stream.draws_next = path, 0
        stream.draws_span = stream.draws_chance = 1
        first = below(stream, 3)
        outcome = first, chance(stream, first / 2), first == 1 and below(stream, 2)
        assert outcomes.setdefault(outcome, path) == path
        outcomes[outcome], path = 12 * stream.draws_chance, stream.draws_next
    middle_outcomes = {(1, second, third): 1 for second in (0, 1) for third in (0, 1)}
    assert outcomes == pytest.approx({(0, 0, 0): 4, (2, 1, 0): 4} | middle_outcomes)


def test_solve_respects_state_dependent_masks():
    env = SingleEnv(Pig())
    solution = exact.solve(env)
    # Banking is unmasked in half the episodes. After one roll, rolling again has the value 5 / 3
    # at a pot of 1, and 7 / 3 at a pot of 2.
    assert solution.value == pytest.approx(0.5 * (5 / 3 + 7 / 3) / 3)
    assert solution.is_bound  # at a pot of 2, the best action depends on the hidden roll count
    assert exact.value(env, solution.policy) == pytest.approx(solution.value)
    # Random play banks half the time: pots of 1 and 2 have values 1 / 2 + 5 / 12 and 1 + 7 / 12.
    assert exact.value(env, "random") == pytest.approx(0.5 * 0.5 * (11 / 12 + 19 / 12) / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault": CONTINUOUS}, r"rule roll_die calls uniform.*chance\(world, p\)"),
        ({"fault": ENDLESS}, r"rule step can make too many draws.*below\(world, count\)"),
        ({"fault": STOCHASTIC_OBSERVATION}, "draws random numbers in its observe"),
        ({"state_fields": ("pot", "may_bank")}, "incomplete.*rolls"),
        ({"state_fields": ("pot", "rolls")}, "incomplete.*may_bank"),
        ({"state_fields": ("pots",)}, "Did you mean 'pot'"),
        ({"state_fields": "pot"}, "a tuple of names"),
        ({"state_fields": None}, "no transition table.*state_fields"),
    ],
)
def test_non_enumerable_rules_raise_descriptive_error(options, message):
    with pytest.raises(ValueError, match=message):
        exact.solve(SingleEnv(Pig(**options)))


def test_solve_uses_custom_model():
    class PigWithModel(Pig):
        def model(self, seat, others):
            def generate_outcomes(state, action):
                yield 1.0, 0, 3.0 * action, True

            return explore({0: 1.0}, generate_outcomes, int, 7, 2)

    env = SingleEnv(PigWithModel(CONTINUOUS))
    assert exact.solve(env).value == 3
    assert env.P[0][BANK] == [(1, 0, 3, True)]


def test_maze_model_matches_enumerated_rules():
    class MazeWithoutModel(Maze):
        model = Task.model

    options = {"size": (9, 13), "teleports": 2, "goals": 2}
    modelled, enumerated = SingleEnv(Maze(**options)), SingleEnv(MazeWithoutModel(**options))
    assert modelled.P == enumerated.P
    np.testing.assert_allclose(modelled.initial_state_distrib, enumerated.initial_state_distrib)
    np.testing.assert_allclose(exact.solve(modelled).q, exact.solve(enumerated).q)


def test_transition_limit_error_names_size_options():
    with pytest.raises(ValueError, match=r"over 10,000,000 transitions.*smaller size or cheese"):
        exact.solve(gymnasium.make("coopenvs/Satyr-v0", others="random"))


class BoardConfig(NamedTuple):
    bonus_round: int


def reset_board(config, world, pieces):
    for seat in range(2):
        pieces[seat].cell = below(world, 20)


def step_board(config, world, pieces, actions, rewards):
    world.round += 1
    for seat in range(2):
        pieces[seat].cell = (pieces[seat].cell + actions[seat] + below(world, 3)) % 20
        rewards[seat, 0] = (pieces[seat].cell == 0) + 10 * (world.round >= config.bonus_round)
    return False


class Board(Task):
    """`state_fields` omits the round counter on which a bonus reward depends."""

    fields = {"world": (("round", np.int64),), "piece": (("cell", np.int64),)}  # noqa: RUF012
    rules = Rules(BoardConfig, reset_board, step_board, lambda *state: 0, 3, 2, **fields)
    seats, state_fields, gamma = ("a", "b"), ("cell",), 0.95
    observation_space = spaces.Discrete(1)

    def __init__(self, bonus_round):
        self.config = BoardConfig(bonus_round)


@pytest.mark.parametrize("bonus_round", [5, 1500])
def test_undeclared_counter_is_detected_in_late_rounds_for_each_config(bonus_round):
    assert exact.values(Board(bonus_round=2**62), "random") == pytest.approx([1, 1])
    with pytest.raises(ValueError, match=r"state_fields is incomplete.*round"):
        exact.values(Board(bonus_round), "random")


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("PrisonersDilemma", {"noise": 0.1, "memory": 2}),
        ("MatrixGame", {"game": "public-goods", "continue_prob": 0.9}),
        ("CoinGame", {}),
        ("Satyr", {"stage": 1}),
        ("Satyr", {"delivery": "walk"}),
        ("Maze", {"teleports": 2}),
    ],
)
def test_builtin_tasks_declare_all_state_fields(env_id, options):
    task = gymnasium.make(f"coopenvs/{env_id}-v0", **options).unwrapped.task
    for scripts in ({}, {len(task.seats) - 1: task.scripts[0]}):
        assert validate_state_fields(task, scripts)
