"""A score is 0 for the random policy and 1 for the reference, whether exact or sampled."""

import gymnasium
import numpy as np
import pytest
from bench_support import BLACKJACK, DILEMMA, read_table

import coopagents
from coopbench.evaluation.evaluator import Evaluator
from coopbench.experiments.env_factory import EnvFactory
from coopbench.experiments.schema import TaskEntry
from coopenvs import exact
from coopenvs.core.task import OPTIMUM

MATRIX, SATYR = "coopenvs/MatrixGame-v0", "coopenvs/Satyr-v0"
CASES = [
    (BLACKJACK, "one", {}),
    (BLACKJACK, "one", {"max_episode_steps": 1}),
    *(("coopenvs/Maze-v0", "one", {"size": 5, "max_episode_steps": n}) for n in (12, 2000)),
    *(
        (DILEMMA, "one", {"others": others, "max_episode_steps": limit})
        for others in ("tit-for-tat", "defector", "joss", "grudger", "random")
        for limit in (2, 10, 200)
    ),
    (DILEMMA, "one", {"max_episode_steps": -1, "continue_prob": 0.8, "prosocial": 1.0}),
    # Every policy earns nearly the same against this partner, so its scale is narrow.
    (DILEMMA, "one", {"others": "generous-tit-for-tat", "max_episode_steps": 10}),
    (DILEMMA, "all", {"max_cycles": 10}),
    (SATYR, "one", {"stage": 1, "max_episode_steps": 30}),
    (SATYR, "all", {"stage": 2, "max_cycles": 40}),
    (MATRIX, "all", {"game": "climbing", "max_cycles": 5}),
    ("FrozenLake-v1", "one", {"is_slippery": False, "max_episode_steps": 8}),
]


class TimeDependentPolicy:
    """A time-dependent policy, whose recurrent state is the step index."""

    takes_batches = True

    def __init__(self, policy, space):
        self.policy, self.shape = np.atleast_2d(policy), getattr(space, "nvec", None)

    def predict(self, observations, state=None):
        step, rows = state or 0, observations
        if self.shape is not None:
            rows = np.ravel_multi_index(tuple(np.transpose(observations)), self.shape)
        return self.policy[min(step, len(self.policy) - 1), rows], step + 1


def create_evaluator(env, seats="one", options=None, **entry):
    return Evaluator(EnvFactory(TaskEntry(env=env, seats=seats, options=options or {}, **entry)))


def create_reference_player(evaluator):
    env_factory = evaluator.env_factory
    if evaluator.reference != OPTIMUM:
        return evaluator.reference
    if env_factory.all_seats:
        return "cooperator"
    if env_factory.options.get("others") == "grudger":  # a seat could track its hidden state
        env_factory = EnvFactory(
            env_factory.entry.model_copy(
                update={"options": env_factory.options | {"others": "tit-for-tat"}}
            )
        )
    policy = exact.solve(env_factory.env, evaluator.gamma, env_factory.time_limit).policy
    return TimeDependentPolicy(policy, env_factory.env.observation_space)


@pytest.mark.parametrize(("env", "seats", "options"), CASES)
@pytest.mark.parametrize("use_exact", [True, False])
def test_random_play_scores_0_and_the_reference_1(env, seats, options, use_exact):
    evaluator = create_evaluator(env, seats, options, exact=use_exact)
    random_measures = evaluator.evaluate("random", 1, is_final=True)
    assert random_measures["exact"] == (use_exact and evaluator.reference == OPTIMUM)
    assert random_measures["score"] == pytest.approx(
        0, abs=1e-9 if random_measures["exact"] else 0.07
    )
    if not use_exact:
        best = evaluator.evaluate(create_reference_player(evaluator), 1, is_final=True)
        assert best["score"] == pytest.approx(1, abs=0.07)


def test_time_limit_is_the_horizon_of_floor_and_ceiling():
    evaluator = create_evaluator(DILEMMA, options={"max_episode_steps": 2})
    # Against tit-for-tat: the random policy gets -0.5 and then -1.5.
    # The optimal policy defects in either the first or the last round.
    assert evaluator.floor == pytest.approx(-0.5 - 0.95 * 1.5)
    assert evaluator.ceiling == pytest.approx(-1 - 0.95 * 0)


class Alternator:
    def predict(self, observation, episode_start):
        self.count = 0 if episode_start else self.count + 1
        return self.count % 2


def test_stateful_agent_is_evaluated_sequentially():
    evaluator = create_evaluator(DILEMMA, options={"others": "joss"})
    measures, script_measures = (
        evaluator.evaluate(p, 0, is_final=True) for p in (Alternator(), "alternator")
    )
    assert (measures["exact"], script_measures["exact"]) == (False, True)
    assert measures["score"] == pytest.approx(script_measures["score"], abs=0.03)
    assert script_measures["score"] < 0.1


def test_stateful_agent_is_sampled_without_mutation_and_reported_as_inexact(run, out, tmp_path):
    (tmp_path / "my_counter.py").write_text(
        "class Counter:\n"
        "    def __init__(self, env, *, seed): self.calls = self.num_timesteps = 0\n"
        "    def predict(self, observation): self.calls += 1; return 0\n"
        "    def learn(self, steps, callback):\n"
        "        for self.num_timesteps in range(steps): callback()\n"
        "        assert self.calls == 0\n"
    )
    run("--env", BLACKJACK, "--agent", "my_counter:Counter")
    last = read_table(out, "runs").iloc[-1]
    assert not last["exact"]
    assert last["episodes"] > 10_000
    always_stick_value = exact.value(gymnasium.make(BLACKJACK), lambda observation: 0)
    assert last["return"] == pytest.approx(always_stick_value, abs=4 * last["return_error"])
    assert "action_probabilities" in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize("use_exact", [True, False])
def test_without_deterministic_an_agent_acts_as_in_training(use_exact):
    agent = coopagents.QLearning(gymnasium.make(DILEMMA), epsilon=1.0, initial=[1.0, 0.0])
    greedy, sampled = (
        create_evaluator(DILEMMA, deterministic=flag, exact=use_exact).evaluate(
            agent, 0, is_final=True
        )
        for flag in (True, False)
    )
    assert (greedy["score"], sampled["score"]) == pytest.approx((1, 0), abs=0.07)


def test_each_evaluation_has_the_seats_values_nash_conv_and_the_welfare_gap():
    options = {"payoffs": [3, 0, 5, 1], "max_cycles": 1}
    evaluator = create_evaluator(DILEMMA, "all", options)
    for action, value, gain, gap in ((0, 3, 2 * 2, 0), (1, 1, 0, 6 - 2)):
        measures = evaluator.evaluate(np.full(5, action), 0)
        assert measures["seat_values"] == pytest.approx([value] * 2)
        assert (measures["nash_conv"], measures["welfare_gap"]) == pytest.approx((gain, gap))


def test_a_zero_sum_game_has_nash_conv_and_no_score():
    evaluator = create_evaluator(
        MATRIX, "all", {"game": "matching-pennies", "memory": 0, "max_cycles": 1}
    )
    heads, fair = (evaluator.evaluate(player, 0) for player in ([0], [[0.5, 0.5]]))
    assert heads["score"] is None
    assert heads["seat_returns"] == [1, -1]
    assert (heads["nash_conv"], fair["nash_conv"]) == pytest.approx((2, 0))


def test_large_game_has_nash_conv_only_in_final_evaluation_with_analyse(monkeypatch):
    monkeypatch.setattr("coopbench.evaluation.evaluator.MAX_EXACT_TRANSITIONS", 1)
    assert "nash_conv" not in create_evaluator(DILEMMA, "all").evaluate(
        "defector", 0, is_final=True
    )
    evaluator = create_evaluator(DILEMMA, "all", analyse=True)
    assert "nash_conv" not in evaluator.evaluate("defector", 0)
    assert evaluator.evaluate("defector", 0, is_final=True)["nash_conv"] == pytest.approx(0)


def test_task_solved_without_training_has_no_time_to_solve(run, out):
    chicken = ("--env", "coopenvs/Chicken-v0", "--seats", "all", "--steps", 20_000)
    run(*chicken, "--agent", "q-learning", "--agent", "my_agents:Idle")
    summary = read_table(out, "summary")
    assert summary["solved_untrained"].tolist() == [False, True]
    assert summary["cpu_seconds_to_solve"].isna().tolist() == [not summary["solved"][0], True]
    run(*chicken, "--agent", "sterne-traffic", "--agent-setting", "initial=[[1, 0]]")
    assert read_table(out, "summary")["solved_untrained"].all()
    assert read_table(out, "finals")["steps_to_solve"].isna().all()
