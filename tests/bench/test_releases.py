"""Files that releases 0.1.0 and 0.2.0 wrote under Python 3.11 load, and give the same outputs."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from bench_support import replace_main

import coopagents
import coopbench
from coopbench.execution import serialization
from coopbench.execution.unpickling import PYTHON_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures" / "releases"
EXPECTED = json.loads((FIXTURES / "0.2.0" / "agents" / "expected.json").read_text())
parametrize_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
parametrize_task = pytest.mark.parametrize("task", ["one", "all"])


@pytest.fixture
def load_agent(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    yield lambda release, *names: coopbench.load_agent(FIXTURES / release / "results", *names)
    sys.modules.pop("view_holders", None)


@pytest.fixture
def define_main(monkeypatch):
    def run_script(source=None):
        monkeypatch.setattr(serialization, "_unimportable_classes", {})
        module = replace_main(monkeypatch)
        exec((FIXTURES / "main_script.py").read_text() if source is None else source, vars(module))
        return module

    return run_script


@parametrize_release
def test_results_load(release):
    summary = coopbench.load(FIXTURES / release / "results").summary
    assert {"ViewHolder", "VecEnvHolder", "AgentHolder"} <= set(summary["agent"])
    assert set(summary["seeds"]) == {1}


@parametrize_release
@pytest.mark.parametrize("attribute", ["env", "env_copy"])
def test_training_gymnasium_env_steps(load_agent, release, attribute):
    env = getattr(load_agent(release, "one", "ViewHolder"), attribute)
    env.reset(seed=0)
    assert [env.step(1)[1] for _ in range(2)] == [0, -2]  # against tit-for-tat


@parametrize_release
@pytest.mark.parametrize("attribute", ["env", "env_copy"])
def test_training_parallel_env_steps(load_agent, release, attribute):
    env = getattr(load_agent(release, "all", "ViewHolder"), attribute)
    env.reset(seed=0)
    assert env.step({"player_0": 1, "player_1": 0})[1] == {"player_0": 0, "player_1": -3}


def test_spaces_by_seat_are_restored(load_agent):
    agent = load_agent("0.1.0", "all", "ViewHolder")
    assert agent.observation_spaces == agent.env.observation_spaces


@parametrize_release
@parametrize_task
def test_training_task_is_restored(load_agent, release, task):
    assert type(load_agent(release, task, "ViewHolder").task).__name__ == "PrisonersDilemma"


@parametrize_release
def test_agent_created_gymnasium_env_keeps_options(load_agent, release):
    env = load_agent(release, "all", "ViewHolder").views["gymnasium"]
    env.reset(seed=0)
    assert (type(env.unwrapped.task).__name__, env.observation_space.n) == ("Chicken", 21)
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]


@parametrize_release
def test_agent_created_vector_env_keeps_options(load_agent, release):
    env = load_agent(release, "all", "ViewHolder").views["vector"]
    assert (type(env.task).__name__, env.single_observation_space.n) == ("Chicken", 21)
    assert env.step(np.zeros(3, int))[1].shape == (3,)


def test_agent_created_joint_env_keeps_options(load_agent):
    env = load_agent("0.2.0", "one", "ViewHolder").views["joint"]
    env.reset(seed=0)
    assert [space.n for space in env.observation_space] == [21, 21]
    assert len(env.step((0, 0))[1]) == 2


@pytest.mark.parametrize("view", ["parallel", "aec"])
def test_format_1_pettingzoo_env_keeps_its_time_limit(load_agent, view):
    env = load_agent("0.1.0", "all", "ViewHolder").views[view]
    env.reset(seed=0)
    assert (env.max_cycles, env.agents) == (7, ["player_0", "player_1"])


def test_format_1_batch_steps(load_agent):
    batch = load_agent("0.1.0", "all", "ViewHolder").views["batch"]
    assert batch.time_limit == 7
    assert batch.step(np.ones(6, int))[1].tolist() == [-2] * 6


@pytest.mark.parametrize(("view", "row_count"), [("sb3", 3), ("sb3_all_seats", 6)])
def test_format_1_vec_env_steps(load_agent, view, row_count):
    pytest.importorskip("stable_baselines3")
    env = load_agent("0.1.0", "all", "VecEnvHolder").views[view]
    env.reset()
    assert env.step(np.ones(row_count, int))[1].shape == (row_count,)


@pytest.mark.parametrize(
    ("release", "agent", "view"),
    [
        *(("0.1.0", "ViewHolder", view) for view in ("other_task", "other_options")),
        *(("0.2.0", "ViewHolder", view) for view in ("batch", "parallel", "aec")),
        *(("0.2.0", "VecEnvHolder", view) for view in ("sb3", "sb3_all_seats")),
    ],
)
def test_view_without_saved_options_raises_on_use(load_agent, release, agent, view):
    env = load_agent(release, "all", agent).views[view]
    with pytest.raises(AttributeError, match="not saved"):
        env.reset()


@pytest.mark.parametrize(("task", "row_count"), [("one", 3), ("all", 6)])
def test_batch_from_make_batch_steps(load_agent, task, row_count):
    batch = load_agent("0.2.0", task, "BatchHolder").batch
    assert batch.step(np.ones(row_count, int))[1].shape == (row_count,)


@parametrize_release
@parametrize_task
def test_nested_agents_predict_same_actions(load_agent, release, task):
    agent = load_agent(release, task, "AgentHolder")
    assert agent.get_actions() == agent.expected_actions


def test_main_class_resolves_to_current_class(load_agent, define_main):
    main = define_main()
    agent = load_agent("0.2.0", "main", "TableAgent")
    assert type(agent) is main.TableAgent
    assert agent.predict(np.arange(5)).tolist() == [0, 1, 0, 1, 0]


def test_loading_does_not_modify_the_current_class(load_agent, define_main):
    main = define_main()
    attributes = dict(vars(main.TableAgent))
    load_agent("0.2.0", "main", "TableAgent")
    assert vars(main.TableAgent) == attributes


def test_nested_instances_of_main_classes_are_restored(load_agent, define_main):
    main = define_main()
    agent = load_agent("0.2.0", "main", "TableAgent")
    assert (agent.counter, agent.action) == (main.Counter(200), main.Action.DEFECT)
    assert (type(agent.bounds), agent.bounds) == (main.Bounds, (0, 1))


@pytest.mark.parametrize(
    ("name", "expected"), [("function", 6), ("closure", 6), ("anonymous", 2), ("method", 1)]
)
def test_stored_function_runs_current_definition(load_agent, define_main, name, expected):
    define_main()
    assert getattr(load_agent("0.2.0", "main", "TableAgent"), name)(3) == expected


def test_missing_function_raises_when_called(load_agent, define_main):
    del define_main().make_adder
    agent = load_agent("0.2.0", "main", "TableAgent")
    with pytest.raises(ValueError, match=rf"make_adder.*Python 3\.11.*Python {PYTHON_VERSION}"):
        agent.closure(1)


@pytest.mark.parametrize("name", ["TableAgent", "Counter", "Action"])
def test_missing_class_error_names_both_versions(load_agent, define_main, name):
    delattr(define_main(), name)
    with pytest.raises(ValueError, match=rf"__main__\.{name} .* 3\.11.*Python {PYTHON_VERSION}"):
        load_agent("0.2.0", "main", "TableAgent")


def test_main_subclass_of_builtin_agent_loads(load_agent, define_main):
    main = define_main()
    assert type(load_agent("0.2.0", "main", "Subclass")) is main.Subclass


def test_missing_subclass_error_names_class(load_agent, define_main):
    define_main("")
    with pytest.raises(ValueError, match="__main__:Subclass is not defined"):
        load_agent("0.2.0", "main", "Subclass")


def test_new_pickle_records_python_version(define_main):
    data = serialization.serialize_agent(define_main().TableAgent(None, seed=0)).data
    define_main("")
    agent = serialization.SerializedAgent(
        serialization.PICKLE_LOADER, ".pkl", data, python_version="3.11"
    ).deserialize()
    assert agent.predict(0) == 0


def test_sb3_schedule_runs_current_definition(load_agent, define_main):
    pytest.importorskip("stable_baselines3")
    define_main()
    assert load_agent("0.2.0", "main", "sb3-a2c").lr_schedule(0.25) == 0.5


def load_saved_agent(name):
    agent = coopagents.load(FIXTURES / "0.2.0" / "agents" / f"{name}.npz")
    observations = np.array(EXPECTED[name]["observations"])
    return agent.seat(1) if name == "mappo" else agent, observations


def list_agents_with(output):
    return [name for name, outputs in EXPECTED.items() if output in outputs]


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_agent_predicts_same_actions(name):
    agent, observations = load_saved_agent(name)
    actions = agent.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(actions, EXPECTED[name]["actions"], rtol=1e-4)


@pytest.mark.parametrize("name", list_agents_with("probabilities"))
def test_saved_network_gives_same_probabilities(name):
    agent, observations = load_saved_agent(name)
    probabilities = agent.action_probabilities(observations, deterministic=False)
    np.testing.assert_allclose(probabilities, EXPECTED[name]["probabilities"], rtol=1e-4)


@pytest.mark.parametrize("name", list_agents_with("policy"))
def test_saved_table_has_same_policy(name):
    np.testing.assert_allclose(load_saved_agent(name)[0].policy, EXPECTED[name]["policy"])


@pytest.mark.parametrize("name", list_agents_with("action_std"))
def test_saved_gaussian_policy_has_same_std(name):
    agent, observations = load_saved_agent(name)
    actions = agent.predict(np.repeat(observations[:1], 20_000, axis=0), deterministic=False)[0]
    assert actions.std() == pytest.approx(EXPECTED[name]["action_std"], rel=0.04)
