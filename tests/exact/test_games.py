import itertools

import gymnasium
import nashpy
import numpy as np
import pettingzoo
import pytest
from registry_cases import create_task_from_id, parametrize_cases
from scipy import stats
from scipy.spatial import ConvexHull

from coopenvs import exact
from coopenvs.rollout import play

DILEMMA, MATRIX, COINS = (
    f"coopenvs/{name}-v0" for name in ("PrisonersDilemma", "MatrixGame", "CoinGame")
)
SMALL_SATYR = {"size": (2, 3), "bases": ((0, 0), (0, 2)), "store": (1, 1), "cheese": 4}
RNG = np.random.default_rng(0)
NOISY_COOPERATOR = np.tile([0.9, 0.1], (5, 1))
TIT_FOR_TAT, GRIM = [0, 0, 1, 0, 1], [0, 0, 1, 1, 1]  # by the last round: none, CC, CD, DC, DD


def make_parallel_env(env_id, **options):
    return pettingzoo.make("parallel", env_id, **options)


class HashedPolicy:
    """A stochastic policy that depends on every observation element and ignores action masks."""

    def __init__(self, action_count):
        self.action_count = action_count

    def action_probabilities(self, observations):
        rows = np.reshape(observations, (len(observations), -1))
        digest = rows @ np.sqrt(np.arange(2, 2 + rows.shape[1]))
        weights = np.exp(2 * np.sin(np.outer(digest + 1, np.arange(1, self.action_count + 1))))
        return weights / weights.sum(axis=1, keepdims=True)


@parametrize_cases(lambda _, task: task.state_fields is not None)
def test_values_match_long_rollouts(env_id, options):
    task = create_task_from_id(env_id, options)
    players = {0: HashedPolicy(task.action_count)}  # any other seat plays the first script
    outcome = play(env_id, players, episodes=4000, seed=0, max_cycles=60, gamma=0.97, **options)
    error = outcome.returns.mean(axis=0) - exact.values(task, players, 0.97, horizon=60)
    assert (np.abs(error) <= 4 * stats.sem(outcome.returns) + 1e-9).all()


def test_best_response_value_against_noisy_cooperator():
    # Always defect: 0 against a cooperator and -2 against a defector, so -0.2 / (1 - 0.95).
    assert exact.best_response(
        make_parallel_env(DILEMMA), NOISY_COOPERATOR, 0
    ).value == pytest.approx(-4)
    assert exact.solve(gymnasium.make(DILEMMA, others=NOISY_COOPERATOR)).value == pytest.approx(-4)


@pytest.mark.parametrize("observation", ["grid", "index"])
def test_coin_game_matches_reference_values(observation):
    env = make_parallel_env(COINS, observation=observation)
    assert exact.Game(env).fits()
    assert exact.Game(env).sees_state
    np.testing.assert_allclose(exact.values(env, "random"), 0, atol=1e-9)
    assert exact.best_response(env, "random", "player_1").value == pytest.approx(17.734876)
    optimum = exact.welfare(env)
    assert optimum.value == pytest.approx(30.380101)
    assert not optimum.is_bound
    np.testing.assert_allclose(exact.values(env, optimum.players), optimum.values)
    outcome = play(COINS, optimum.players, episodes=200, seed=0, observation=observation)
    assert env.unwrapped.task.metrics(outcome)["own_coin_share"] == pytest.approx(0.93, abs=0.01)


def test_solve_supports_array_observations():
    partner = HashedPolicy(5)
    env = gymnasium.make(COINS, size=2, seat=1, others=partner)
    optimum = exact.solve(env)
    assert optimum.observations.shape == (4**4, 16)
    for policy in (optimum.policy, optimum.player):
        assert exact.value(env, policy) == pytest.approx(optimum.value)
    values = exact.values(make_parallel_env(COINS, size=2), {0: partner, 1: "retaliator"})
    assert exact.value(env, "retaliator") == pytest.approx(values[1])
    assert values[1] < optimum.value


@pytest.mark.parametrize("action_count", [2, 3, 5])
def test_nash_conv_agrees_with_nashpy(action_count):
    rng = np.random.default_rng(action_count)
    for _ in range(4):
        payoffs = rng.normal(size=(action_count, action_count, 2))
        game = exact.Game(make_parallel_env(MATRIX, payoffs=payoffs, memory=0), horizon=1)
        nashpy_game = nashpy.Game(payoffs[..., 0], payoffs[..., 1])
        row, column = rng.dirichlet(np.ones(action_count), 2)
        optimum = max(nashpy_game[pure, column][0] for pure in np.eye(action_count))
        optimum += max(nashpy_game[row, pure][1] for pure in np.eye(action_count))
        players = {0: [row], 1: [column]}
        np.testing.assert_allclose(game.values(players), nashpy_game[row, column])
        assert game.nash_conv(players) == pytest.approx(optimum - nashpy_game[row, column].sum())
        row, column = next(nashpy_game.support_enumeration())
        assert game.nash_conv({0: [row], 1: [column]}) == pytest.approx(0, abs=1e-9)


def test_nash_conv_supports_three_seats():
    rng = np.random.default_rng(0)
    payoffs, strategies = rng.normal(size=(3, 3, 3, 3)), rng.dirichlet(np.ones(3), 3)
    gains = 0
    for seat in range(3):
        seat_payoffs = np.moveaxis(payoffs[..., seat], seat, 0)
        first, second = np.delete(strategies, seat, axis=0)
        gains += (seat_payoffs @ second @ first).max() - seat_payoffs @ second @ first @ strategies[
            seat
        ]
    env = make_parallel_env(MATRIX, payoffs=payoffs, memory=0)
    players = {seat: [strategy] for seat, strategy in enumerate(strategies)}
    assert exact.nash_conv(env, players, gamma=0.9) == pytest.approx(10 * gains)


@pytest.mark.parametrize("player", ["grudger", GRIM, lambda observation: GRIM[observation]])
def test_grim_trigger_is_equilibrium_only_at_high_gamma(player):
    env = make_parallel_env(DILEMMA)
    assert exact.nash_conv(env, player) == pytest.approx(0, abs=1e-9)
    # Cooperating has value -1 / 0.75, and defecting 0 and then -2 a round: -0.5 / 0.75.
    assert exact.nash_conv(env, player, gamma=0.25) == pytest.approx(2 * 0.5 / 0.75)


def test_path_gains_match_closed_form():
    env = make_parallel_env(DILEMMA)
    game = exact.Game(env)
    assert not game.path_gains(TIT_FOR_TAT).best_response.any()
    # After CD the seats retaliate in turn. Cooperating once ends the cycle, for -1 a round.
    retaliation_gains = game.path_gains(TIT_FOR_TAT, start=2)
    np.testing.assert_allclose(retaliation_gains.one_round, -20 + 3 * 0.95 / (1 - 0.95**2))
    # Against a cooperator, defecting gains 1 per round.
    cooperator_gains = game.path_gains([0] * 5)
    np.testing.assert_allclose(
        [cooperator_gains.one_round, cooperator_gains.best_response], [[1, 1], [20, 20]]
    )
    for arguments in ({"players": "grudger"}, {"players": GRIM, "start": 5}):
        with pytest.raises(ValueError, match=r"not scripts|start=5"):
            game.path_gains(**arguments)


def test_pareto_front_matches_convex_hull():
    payoffs = np.random.default_rng(3).normal(size=(6, 6, 2))
    front = exact.pareto_front(make_parallel_env(MATRIX, payoffs=payoffs, memory=0), gamma=0.5)
    points = 2 * payoffs.reshape(-1, 2)
    low = points.min() - 1
    lower_corners = [[low, low], [points[:, 0].max(), low], [low, points[:, 1].max()]]
    vertices = [v for v in ConvexHull([*points, *lower_corners]).vertices if v < len(points)]
    np.testing.assert_allclose(front, sorted(points[vertices].tolist()))
    assert len(front) > 2
    assert not front.is_bound


@pytest.mark.parametrize(
    ("env_id", "options", "vertices", "constant_sum"),
    [
        (DILEMMA, {}, [[-3, 0], [-1, -1], [0, -3]], False),
        (MATRIX, {"game": "climbing"}, [[11, 11]], False),
        (MATRIX, {"game": "rock-paper-scissors"}, [[-1, 1], [1, -1]], True),
    ],
)
def test_pareto_front_matches_known_games(env_id, options, vertices, constant_sum):
    for horizon, rounds in [(None, 20), (2, 1.95)]:
        game = exact.Game(make_parallel_env(env_id, **options), horizon=horizon)
        np.testing.assert_allclose(game.pareto_front(), rounds * np.array(vertices))
        optimum = rounds * max(map(sum, vertices))
        assert game.welfare().value == pytest.approx(optimum, abs=1e-9)
    assert game.is_constant_sum == constant_sum


def test_partial_observability_sets_is_bound():
    env = make_parallel_env("coopenvs/Satyr-v0", **SMALL_SATYR)
    assert not exact.Game(env).sees_state
    assert exact.best_response(env, "thief", 0).is_bound
    assert exact.welfare(env).is_bound
    assert exact.welfare(env).players is None
    assert exact.pareto_front(env, tolerance=0.1).is_bound
    assert repr(exact.nash_conv(env, "random")).startswith("at most ")
    # Defecting in every other round requires memory=1.
    for memory, is_bound in [(0, True), (1, False)]:
        dilemma_env = make_parallel_env(DILEMMA, memory=memory)
        assert exact.best_response(dilemma_env, "tit-for-two-tats", 0).is_bound == is_bound


def test_full_and_reachable_enumerations_agree(monkeypatch):
    def compute_results():
        env, players = make_parallel_env("coopenvs/Satyr-v0", **SMALL_SATYR), HashedPolicy(4)
        return [*exact.values(env, players), exact.best_response(env, players, 1).value]

    full_game_results = compute_results()
    monkeypatch.setattr("coopenvs.exact.games.SMALL_GAME_TRANSITIONS", 10)
    np.testing.assert_allclose(compute_results(), full_game_results)


def test_reward_rules_apply_unless_stateful():
    individual = exact.values(make_parallel_env(DILEMMA), {0: "joss", 1: NOISY_COOPERATOR})
    shared = exact.values(
        make_parallel_env(DILEMMA, prosocial=0.4), {0: "joss", 1: NOISY_COOPERATOR}
    )
    np.testing.assert_allclose(shared, 0.6 * individual + 0.4 * individual.mean())
    prosocial_env = gymnasium.make(DILEMMA, others="cooperator", prosocial=1)
    assert exact.solve(prosocial_env).value == pytest.approx(-20)
    with pytest.raises(ValueError, match="Inequity depends on earlier rounds"):
        exact.welfare(make_parallel_env(DILEMMA, inequity=(5, 0.05)))


def test_repeated_game_values_match_linear_system():
    rng, noise_matrix = np.random.default_rng(0), np.array([[0.9, 0.1], [0.1, 0.9]])
    first, second = rng.dirichlet([1, 1], (2, 5))
    chain = np.zeros((5, 5))
    for state, (action, partner_action) in itertools.product(range(5), np.ndindex(2, 2)):
        mirrored = [0, 1, 3, 2, 4][state]
        probability = (first @ noise_matrix)[state, action] * (second @ noise_matrix)[
            mirrored, partner_action
        ]
        chain[state, 1 + 2 * action + partner_action] = probability
    rewards = chain @ [[0, 0], [-1, -1], [-3, 0], [0, -3], [-2, -2]]
    env = pettingzoo.make("aec", DILEMMA, noise=0.1, continue_prob=0.8)
    expected = np.linalg.solve(np.eye(5) - 0.8 * chain, rewards)[0]
    np.testing.assert_allclose(exact.values(env, {0: first, 1: second}, gamma=1), expected)


class PredictOnlyPlayer:
    def predict(self, observation):
        return 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: exact.values(make_parallel_env(DILEMMA), PredictOnlyPlayer()),
            "PredictOnlyPlayer may have memory",
        ),
        (lambda: exact.values(make_parallel_env(DILEMMA), lambda _: RNG.integers(2)), "stochastic"),
        (lambda: exact.values(make_parallel_env(DILEMMA), "cooperator", gamma=1), "diverges"),
        (lambda: exact.best_response(make_parallel_env(DILEMMA), "joss", 2), "seat=2"),
        (lambda: exact.welfare(gymnasium.make(DILEMMA)), "exact.solve"),
        (
            lambda: exact.values(make_parallel_env(DILEMMA), "joss", deterministic="no"),
            "deterministic=",
        ),
        (lambda: exact.welfare(DILEMMA), "pettingzoo.make"),
        (lambda: exact.welfare(make_parallel_env("coopenvs/Traffic-v0")), "state_fields"),
        (lambda: exact.pareto_front(make_parallel_env(MATRIX, game="public-goods")), "two seats"),
        (
            lambda: exact.welfare(make_parallel_env(COINS, size=30)),
            "over 400,000 states.*smaller size",
        ),
        (
            lambda: exact.welfare(
                pettingzoo.make("aec", "coopenvs/Satyr-v0", observe_opponent=True, **SMALL_SATYR)
            ),
            "parallel form",
        ),
    ],
)
def test_unsupported_query_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
