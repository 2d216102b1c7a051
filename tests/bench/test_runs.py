"""`coopbench run` with users' agents and tasks, and the results that it stores."""

import json
import sys
from unittest import mock

import gymnasium
import numpy as np
import pytest
from bench_support import BLACKJACK, DILEMMA, load_first_agent, read_table, write_agents

from coopbench import load_agent
from coopbench.evaluation.seeds import derive_purpose_seed
from coopbench.execution import jobs
from coopbench.experiments.plan import make_plan
from coopbench.experiments.schema import validate_experiment
from coopbench.experiments.sources import resolve_references
from coopenvs import exact

FIXED_AGENT_ARGS = ("--env", BLACKJACK, "--agent", "my_agents:Fixed")


def compute_constant_policy_value(action):
    env = gymnasium.make(BLACKJACK)
    return exact.value(env, [action] * env.unwrapped.task.observation_count)


def test_user_agent_is_evaluated_exactly_at_regular_steps(run, out):
    run(*FIXED_AGENT_ARGS)
    runs, env = read_table(out, "runs"), gymnasium.make(BLACKJACK)
    floor, ceiling = exact.value(env, "random"), exact.solve(env).value
    assert runs["step"].tolist() == [0, 10, 20, 30, 40]
    assert runs["return"].tolist() == pytest.approx([compute_constant_policy_value(0)] * 5)
    assert runs["score"].tolist() == pytest.approx(
        [(compute_constant_policy_value(0) - floor) / (ceiling - floor)] * 5
    )
    assert runs["cpu_seconds"].is_monotonic_increasing


def test_steps_in_env_copy_are_not_counted(run, out):
    run("--env", BLACKJACK, "--agent", "my_agents:Planner")
    assert read_table(out, "runs")["step"].tolist() == [0, 1]
    assert "took 1 steps" in (out / "report.html").read_text("utf-8")


def test_more_seeds_and_agents_extend_results(run, out):
    assert "2 jobs done, 0 found" in run(*FIXED_AGENT_ARGS, seeds=2)
    assert "1 jobs done, 2 found" in run(*FIXED_AGENT_ARGS, seeds=3)
    assert "1 jobs done, 0 found" in run("--env", BLACKJACK, "--agent", "my_agents:RandomTable")
    assert read_table(out, "summary").set_index("agent")["seeds"].to_dict() == {
        "my_agents:Fixed": 3,
        "my_agents:RandomTable": 1,
    }


def test_changed_settings_get_separate_results(run, out):
    run(*FIXED_AGENT_ARGS, seeds=2)
    assert "1 jobs done, 0 found" in run(*FIXED_AGENT_ARGS, "--agent-setting", "action=1")
    assert read_table(out, "finals")["return"].tolist() == pytest.approx(
        [compute_constant_policy_value(1)]
    )
    assert "0 jobs done, 2 found" in run(*FIXED_AGENT_ARGS, seeds=2)
    assert read_table(out, "finals")["return"].tolist() == pytest.approx(
        [compute_constant_policy_value(0)] * 2
    )


def test_changed_budget_labels_earlier_rows(run, out):
    run(*FIXED_AGENT_ARGS)
    output = run("--env", BLACKJACK, "--agent", "my_agents:RandomTable", "--steps", 80)
    assert read_table(out, "finals")[["task", "agent", "step"]].values.tolist() == [
        ["Blackjack-v0", "my_agents:RandomTable", 80],
        ["Blackjack-v0 (earlier: steps=40)", "my_agents:Fixed", 40],
    ]
    assert "Listed apart" in output
    assert "Listed apart" in (out / "report.html").read_text("utf-8")


def test_changed_imported_module_gets_separate_results(run, out, tmp_path):
    run(*FIXED_AGENT_ARGS, "--env", "FrozenLake-v1", seeds=2)
    write_agents(tmp_path, action=1)
    assert "1 jobs done, 0 found" in run(*FIXED_AGENT_ARGS)
    finals = read_table(out, "finals")
    assert finals["agent"].tolist() == ["my_agents:Fixed", *["my_agents:Fixed (earlier code)"] * 2]
    assert finals["return"][0] == pytest.approx(compute_constant_policy_value(1))


def test_edit_during_sweep_does_not_affect_runs(run, out, tmp_path, monkeypatch):
    execute_job = jobs.execute_job
    monkeypatch.setattr(
        jobs, "execute_job", lambda job: write_agents(tmp_path, 1) or execute_job(job)
    )
    run(*FIXED_AGENT_ARGS)
    assert read_table(out, "finals")["return"].tolist() == pytest.approx(
        [compute_constant_policy_value(0)]
    )


def test_corrupt_record_is_rerun_and_newer_format_rejected(run, out):
    run(*FIXED_AGENT_ARGS)
    (path,) = out.rglob("run-0.json")
    path.write_text(path.read_text()[:50])
    assert "1 jobs done" in run(*FIXED_AGENT_ARGS)
    record = json.loads(path.read_text())
    assert record["seed"] == derive_purpose_seed("run", 0)
    assert record["settings"]["agent"] == "my_agents:Fixed"
    assert record["versions"]["gymnasium"] == gymnasium.__version__
    path.write_text(json.dumps(record | {"format": 3}))
    assert "upgrade coopenvs" in run(*FIXED_AGENT_ARGS, status=2)


def test_failing_agent_does_not_affect_other_runs(run, out):
    output = run("--agent", "my_agents:Failing", *FIXED_AGENT_ARGS, seeds=2, status=1)
    assert "RuntimeError: learn failed" in output
    assert read_table(out, "summary")[["seeds", "failed"]].values.tolist() == [[0, 2], [2, 0]]
    assert ["my_agents.py" in path.read_text() for path in out.rglob("*.failed")] == [True] * 2


def test_trained_agents_load(run, out, tmp_path, monkeypatch):
    output = run(*FIXED_AGENT_ARGS, "--agent", "my_agents:Unpicklable")
    assert "my_agents:Unpicklable was scored, but" in output
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        assert load_agent(out, "Blackjack-v0", "my_agents:Fixed").predict(0) == 0
    with pytest.raises(ValueError, match="No agent was saved"):
        load_agent(out, "Blackjack-v0", "my_agents:Unpicklable")
    with pytest.raises(ValueError, match="Did you mean 'Blackjack-v0'"):
        load_agent(out, "Blackjack", "my_agents:Fixed")


def test_tuning_selects_best_candidate_on_separate_seeds(run, out, tmp_path):
    (tmp_path / "tuned.toml").write_text(
        f'tasks = [{{env = "{BLACKJACK}"}}]\n'
        'agents = [{agent = "my_agents:Fixed", tune = {action = [0, 1]}}]'
    )
    run("tuned.toml", seeds=2)
    tuning, best = read_table(out, "tuning"), max((0, 1), key=compute_constant_policy_value)
    assert tuning.loc[tuning["chosen"], "settings"].tolist() == [f"action={best}"]
    assert read_table(out, "finals")["return"].tolist() == pytest.approx(
        [compute_constant_policy_value(best)] * 2
    )
    tuning_seeds, run_seeds = (
        {json.loads(path.read_text())["seed"] for path in out.rglob(f"{purpose}-*.json")}
        for purpose in ("tuning", "run")
    )
    assert len(tuning_seeds) == len(run_seeds) == 2
    assert not tuning_seeds & run_seeds


def test_third_party_env_has_score_only_with_transition_table(run, out):
    run("--env", "FrozenLake-v1", "--env", "CartPole-v1", "--agent", "my_agents:Fixed")
    lake, pole = read_table(out, "finals").to_dict("records")
    assert lake["return"] == 0  # going left never reaches the goal
    assert lake["score"] < 0
    assert 8 <= pole["return"] <= 11  # pushed one way, the pole falls in about ten steps
    assert read_table(out, "finals")["score"].isna().tolist() == [False, True]


def test_editing_local_task_module_repeats_run(run, out, tmp_path):
    for limit in (3, 50):
        (tmp_path / "my_tasks.py").write_text(
            "import gymnasium\n"
            "entry = gymnasium.spec('MountainCar-v0').entry_point\n"
            f"gymnasium.register('Short-v0', entry, max_episode_steps={limit})"
        )
        with mock.patch.dict(gymnasium.registry), pytest.warns(match="Overriding"):
            run("--env", "my_tasks:Short-v0", "--agent", "my_agents:Fixed")
        assert read_table(out, "finals")["return"].tolist() == [-limit]


def test_layout_file_is_keyed_by_contents_and_sent_with_job(tmp_path):
    layout = tmp_path / "maze.txt"
    task = {"env": "coopenvs/Maze-v0", "options": {"layout": str(layout)}}
    data, plan_rows = {"tasks": [task], "agents": [{"agent": "q-learning"}]}, []
    for text in ("S.G\n...\n", "S..\n..G\n"):
        layout.write_text(text)
        plan_rows += make_plan(validate_experiment(data)).rows
    layout.unlink()
    assert plan_rows[0].candidates[0].key != plan_rows[1].candidates[0].key
    with open(resolve_references(task["options"], plan_rows[0].sources)["layout"]) as copy:
        assert copy.read() == "S.G\n...\n"


def test_crossplay_pairs_run_with_next_run_and_scripts(run, out, tmp_path):
    with (tmp_path / "my_agents.py").open("a") as file:
        file.write("ActionPerRun.pending_actions = [0, 1]\n")  # cooperate, then defect
    options = ("payoffs=[3, 0, 5, 1]", "max_cycles=10")
    run(
        *("--env", DILEMMA, "--seats", "all", "--agent", "my_agents:ActionPerRun"),
        *(argument for option in options for argument in ("--env-option", option)),
        seeds=2,
    )
    returns = read_table(out, "crossplay").set_index("partner")["return"]
    assert returns["its own run"] == (30 + 10) / 2
    assert returns["another run"] == (0 + 50) / 2
    assert returns["cooperator"] == (30 + 50) / 2
    assert returns["tit-for-tat"] == (30 + 5 + 9) / 2
    finals = read_table(out, "finals")
    assert finals[["efficiency", "equality"]].values.tolist() == [[6, 1], [2, 1]]
    assert finals["score"][0] == 1
    scores = read_table(out, "crossplay").set_index("partner")["score"]
    assert scores.notna().to_dict() == {name: "run" in name for name in scores.index}


def test_crossplay_pairs_all_methods(run, out):
    options = ("--env-option", "payoffs=[3, 0, 5, 1]", "--env-option", "max_cycles=10")
    agent = ("--agent", "my_agents:Idle", "--agent-setting", "action=[0, 1]")
    run("--env", DILEMMA, "--seats", "all", *options, *agent, seeds=2)
    matches = read_table(out, "crossplay").query("kind == 'agent'")
    assert matches[["agent", "partner", "return", "partner_return"]].values.tolist() == [
        ["my_agents:Idle (action=0)", "my_agents:Idle (action=1)", 0, 50],
        ["my_agents:Idle (action=1)", "my_agents:Idle (action=0)", 50, 0],
    ]


@pytest.mark.parametrize(("seats", "row_count"), [("one", 4), ("all", 8)])
def test_make_batch_steps_are_counted(run, out, seats, row_count):
    options = ("--env-option", "payoffs=[3, 0, 5, 1]", "--env-option", "max_episode_steps=2")
    if seats == "all":
        options = (*options[:-1], "max_cycles=2")
    run(
        "--env",
        DILEMMA,
        "--seats",
        seats,
        *options,
        "--agent",
        "my_agents:Batched",
        "--steps",
        16 * row_count,
    )
    runs = read_table(out, "runs")
    assert runs["step"].tolist() == [
        0,
        4 * row_count,
        8 * row_count,
        12 * row_count,
        16 * row_count,
    ]
    assert runs["training_return"].tolist()[1:] == [6] * 4  # two rounds of cooperating
    agent = load_first_agent(out, "my_agents:Batched")
    assert agent.batch.num_envs == row_count


def test_builtin_subclass_runs_compiled_turn_based_and_loads(run, out, monkeypatch):
    monkeypatch.setattr(
        "coopagents.training.drivers.Driver.__init__", None
    )  # disables the Python training loop
    options = ("--env", "coopenvs/Satyr-v0", "--env-option", "stage=2", "--seats", "all")
    run(
        *options,
        "--agent",
        "my_agents:QLearningSubclass",
        "--agent",
        "q-learning",
        "--steps",
        4000,
        seeds=2,
    )
    subclass_returns, builtin_returns = (
        runs["return"].tolist() for _, runs in read_table(out, "runs").groupby("agent")
    )
    assert subclass_returns == builtin_returns
    assert len(set(subclass_returns)) > 1
    assert {path.suffix for path in out.rglob("run-*")} == {".json", ".npz"}
    assert (
        type(load_first_agent(out, "my_agents:QLearningSubclass")).__name__ == "QLearningSubclass"
    )


def test_sb3_agents_respect_step_budget_and_load(run, out):
    pytest.importorskip("sb3_contrib")
    agents = ("--agent", "sb3_contrib:QRDQN", "--agent", "sb3-ppo")
    run("--env", BLACKJACK, *agents, "--agent-setting", "n_envs=2", "--steps", 600)
    env, runs = gymnasium.make(BLACKJACK), read_table(out, "runs")
    for name, agent_runs in runs.groupby("agent"):
        assert agent_runs["step"].tolist() == pytest.approx([0, 150, 300, 450, 600], abs=2)
        model = load_agent(out, "Blackjack-v0", name)
        task = env.unwrapped.task
        observations = task.decode_observations(np.arange(task.observation_count))
        policy = model.predict(observations, deterministic=True)[0]
        assert exact.value(env, policy) == pytest.approx(agent_runs["return"].iloc[-1])
    assert runs["agent"].nunique() == 2
    assert runs.query("step > 0")["training_return"].between(-1, 0.5).all()


def test_baseline_trains_on_shaped_reward_and_is_scored_on_task_reward(run, out, tmp_path):
    pytest.importorskip("stable_baselines3")
    (tmp_path / "a.toml").write_text(
        f'[[tasks]]\nenv = "{DILEMMA}"\nseats = "all"\n'
        "options = {payoffs = [0, 0, 0, 0], max_cycles = 2}\n"
        '[[agents]]\nagent = "sb3-a2c"\n'
        "train_options = {payoffs = [0, 0, 1, 0], inequity = [100, 0]}"
    )
    run("a.toml", "--steps", 400)
    runs = read_table(out, "runs")
    assert (runs["return"] == 0).all()
    assert runs["training_return"].min() < -10  # only the inequity penalty can make it negative
