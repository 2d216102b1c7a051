"""A results directory detects stale runs, preserves user files, and loads in every format."""

import pickletools
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from bench_support import BLACKJACK, DILEMMA, invoke_cli, load_first_agent, read_table

import coopbench
from coopbench import output
from coopbench.experiments import plan
from coopbench.output import OutputDirectory
from coopenvs import exact

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIXED_AGENT_ARGS = ("--env", BLACKJACK, "--agent", "my_agents:Fixed")
READER_SOURCE = """
import importlib, pathlib
from my_agents import Fixed

class Reader(Fixed):
    def __init__(self, env, *, seed, path=None):
        with open("log.txt", "a+") as log:
            log.write("built")
        super().__init__(env, seed=seed, action={action})
"""


def test_editing_registered_task_module_repeats_run(run, out, tmp_path, registries):
    (tmp_path / "my_tasks.py").write_text(
        "import coopenvs\ncoopenvs.register('Custom-v0', 'my_' + 'rules:Custom', time_limit=1)"
    )
    for reward in (1, 10):
        (tmp_path / "my_rules.py").write_text(
            "from coopenvs.tasks.matrix import PrisonersDilemma\n"
            f"class Custom(PrisonersDilemma): default_payoffs = ({reward}, 0, 0, 0)"
        )
        gymnasium.registry.pop("Custom-v0", None)
        with pytest.warns(match="Overriding"):
            run("--env", "my_tasks:Custom-v0", "--agent", "my_agents:Idle")
        assert read_table(out, "finals")["return"].tolist() == [reward]


@pytest.mark.parametrize(
    ("action", "setting", "name", "text"),
    [
        ("int(open(path).read())", ("--agent-setting", "path=a.txt"), "a.txt", "{}"),
        ("int(pathlib.Path('a.txt').read_text())", (), "a.txt", "{}"),
        ("importlib.import_module('my_' + 'late').A", (), "my_late.py", "A = {}"),
    ],
)
def test_editing_file_read_by_agent_repeats_run(run, out, tmp_path, action, setting, name, text):
    (tmp_path / "my_reader.py").write_text(READER_SOURCE.format(action=action))
    command, returns = ("--env", BLACKJACK, "--agent", "my_reader:Reader", *setting), []
    for contents, job_count in (("0", 1), ("0", 0), ("1 ", 1)):
        (tmp_path / name).write_text(text.format(contents))
        assert f"{job_count} jobs done" in run(*command)
        returns += read_table(out, "finals")["return"].tolist()
    assert returns[0] == returns[1] != returns[2]


@pytest.mark.parametrize("package", ["coopenvs", "coopagents", "coopbench"])
def test_editing_project_source_repeats_run(run, package, tmp_path, monkeypatch):
    run(*FIXED_AGENT_ARGS)
    copy = shutil.copytree(
        plan.user_modules.find_package_paths(package)[0],
        tmp_path / "copy",
        ignore=lambda _, names: ["__pycache__"],
    )
    original_find_paths = plan.user_modules.find_package_paths
    monkeypatch.setattr(
        plan.user_modules,
        "find_package_paths",
        lambda name: [copy] if name == package else original_find_paths(name),
    )
    uncached = plan.user_modules.compute_package_digest.__wrapped__
    monkeypatch.setattr(plan.user_modules, "compute_package_digest", uncached)
    assert "0 jobs done" in run(*FIXED_AGENT_ARGS)
    edited_paths = {
        "coopenvs": "tasks/blackjack.py",
        "coopagents": "agent.py",
        "coopbench": "evaluation/seeds.py",
    }
    (copy / edited_paths[package]).write_text("")
    assert "1 jobs done" in run(*FIXED_AGENT_ARGS)


def test_missing_agent_file_or_incomplete_record_repeats_run(run, out):
    run(*FIXED_AGENT_ARGS)
    (agent,), (record,), (row,) = (
        list(out.rglob(name)) for name in ("*.pkl", "run-0.json", "rows/*")
    )
    for corrupt in (
        agent.unlink,
        lambda: agent.write_bytes(b""),
        lambda: agent.write_bytes(b"cut"),
    ):
        corrupt()
        with pytest.raises(ValueError, match="missing or truncated"):
            coopbench.load_agent(out, "Blackjack-v0", "my_agents:Fixed")
        assert "1 jobs done" in run(*FIXED_AGENT_ARGS)
    for text in ('{"format": 1}', record.read_text().replace('"step"', '"stop"'), "[]"):
        record.write_text(text)
        assert coopbench.load(out).summary["seeds"].tolist() == [0]
        invoke_cli(out, "report", ".")
        assert "1 jobs done" in run(*FIXED_AGENT_ARGS)
    row.write_text('{"format": 1}')
    assert "contains no results" in invoke_cli(out, "report", ".", status=2)


def test_file_named_like_script_does_not_affect_key(run, tmp_path):
    command = ("--env", DILEMMA, "--env-option", "others=grudger", "--agent", "my_agents:Fixed")
    (tmp_path / "grudger").write_text("notes")
    assert "1 jobs done" in run(*command)
    (tmp_path / "grudger").unlink()
    assert "0 jobs done" in run(*command)


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (("run", *FIXED_AGENT_ARGS, "--seeds", 1, "--steps", 4), ("summary.csv", "report.html")),
        (("tournament", "--no-scripts", "--player", "joss"), ("ranking.csv", "payoffs.png")),
        (
            ("analyse", DILEMMA, "--no-scripts", "--player", "joss", "--player", "grudger"),
            ("analysis.html",),
        ),
    ],
)
def test_command_does_not_overwrite_user_file(run, tmp_path, command, names):
    for name in names:
        (tmp_path / name).write_text("user")
    printed = invoke_cli(tmp_path, *command, "--out", ".")
    for name in names:
        assert (tmp_path / name).read_text() == "user"
        assert (tmp_path / name.replace(".", ".1.")).stat().st_size > 4
        assert f"wrote {name.replace('.', '.1.')} instead" in printed


def test_output_file_is_overwritten_unless_edited_or_locked(tmp_path, monkeypatch):
    directory = OutputDirectory(tmp_path)
    assert [directory.write("a.csv", text).name for text in (b"1", b"2")] == ["a.csv"] * 2
    (tmp_path / "a.csv").write_text("2, with my notes")
    directory.remove("a.csv")
    assert [directory.write("a.csv", text).name for text in (b"3", b"4")] == ["a.1.csv"] * 2
    assert (tmp_path / "a.csv").read_text() == "2, with my notes"
    write = output.write_atomically

    def write_unless_locked(path, data):
        if path.name == "a.1.csv":
            raise PermissionError("Excel has it open")
        write(path, data)

    monkeypatch.setattr(output, "write_atomically", write_unless_locked)
    assert directory.write("a.csv", b"5") == directory.find_latest("a.csv") == tmp_path / "a.2.csv"


def test_pickle_has_no_private_names_and_restores_env(run, out, tmp_path):
    shutil.copy(FIXTURES / "wrapped-agent-v1" / "wrapping.py", tmp_path / "my_wrapping.py")
    (tmp_path / "maze.txt").write_text("S.G\n...\n")
    run(
        "--env",
        "coopenvs/Maze-v0",
        "--env-option",
        "layout=maze.txt",
        "--agent",
        "my_wrapping:Wrapper",
        "--steps",
        999,
    )
    (tmp_path / "maze.txt").unlink()
    texts = [text for _, text, _ in pickletools.genops(next(out.rglob("*.pkl")).read_bytes())]
    project_names = {text for text in texts if isinstance(text, str) and "coop" in text}
    assert project_names == {"coopenvs/Maze-v0", "coopagents:load"}
    agent = load_first_agent(out, "my_wrapping:Wrapper")
    assert agent.task is agent.inner.env.unwrapped.task
    assert exact.value(agent.inner.env, agent.inner) == pytest.approx(0.95)


def test_agent_holding_solution_and_config_loads(run, out, tmp_path):
    (tmp_path / "my_oracle.py").write_text(
        "from coopenvs import exact\nfrom my_agents import Idle\n"
        "class Oracle(Idle):\n"
        "    def __init__(self, env, *, seed):\n"
        "        self.best, self.config = exact.solve(env), env.unwrapped.task.config\n"
        "    def action_probabilities(self, observations):\n"
        "        return self.best.player.action_probabilities(observations)"
    )
    run("--env", DILEMMA, "--agent", "my_oracle:Oracle")
    assert b"coopenvs.exact." not in next(out.rglob("*.pkl")).read_bytes()
    agent = load_first_agent(out, "my_oracle:Oracle")
    assert (agent.best.value, agent.config.noise) == pytest.approx((-20, 0))
    with pytest.raises(AttributeError, match="was not saved with it"):
        agent.action_probabilities([0])


@pytest.fixture
def load_fixture(tmp_path, monkeypatch, no_figures):
    """Return a function that copies a fixture, with its agent's module, and loads its results."""

    def open_copy(name, module):
        directory = shutil.copytree(FIXTURES / name, tmp_path / name)
        monkeypatch.syspath_prepend(directory)
        modules.append(module)
        return coopbench.load(directory / "results")

    modules = []
    yield open_copy
    for module in modules:
        sys.modules.pop(module, None)


def test_format_1_pickle_restores_env(load_fixture):
    agent = load_fixture("own-agent-v1", "keeper").agent("PrisonersDilemma-v0", "keeper:Keeper")
    agent.env.reset(seed=0)
    assert [agent.env.step(agent.predict(0))[1] for _ in range(2)] == [0, -2]


def test_format_1_pickle_restores_nested_tabular_agent(load_fixture):
    results = load_fixture("wrapped-agent-v1", "wrapping")
    agent = results.agent("PrisonersDilemma-v0", "wrapping:Wrapper")
    assert exact.value(agent.inner.env, agent.predict) == pytest.approx(results.finals["return"][0])
    assert agent.task.scripts[0] == "tit-for-tat"
    assert agent.inner.learn(10).num_timesteps == 2010


def test_format_1_pickle_restores_nested_network_and_script(load_fixture):
    results = load_fixture("wrapped-network-v1", "advised")
    agent = results.agent("PrisonersDilemma-v0", "advised:Advised")
    values = [agent.network.q_values(observation, 1) for observation in range(5)]
    np.testing.assert_allclose(values, agent.values_of_defecting, rtol=1e-4)
    assert agent.network.learn(10).num_timesteps == 310
    assert [agent.adviser.predict(observation)[0] for observation in range(5)] == [1, 0, 1, 0, 1]


def test_release_0_1_report_is_overwritten(load_fixture):
    directory = load_fixture("wrapped-agent-v1", "wrapping").folder
    (directory / "tuning.csv").write_text("user")
    invoke_cli(directory, "report", ".")
    assert [path.name for path in directory.rglob("*.1.*")] == ["tuning.1.csv"]
    assert "statistic" in read_table(directory, "summary")
    assert OutputDirectory(directory).is_unmodified(f"plots/{next(directory.glob('plots/*')).name}")


def test_format_2_directory_loads_completely(load_fixture):
    results = load_fixture("results-v2", "holder")
    assert results.summary[["agent", "seeds"]].values.tolist() == [
        ["q-learning", 2],
        ["holder:Holder", 2],
    ]
    assert results.runs["nash_conv"].notna().all()
    assert results.crossplay.query("kind == 'agent'")["partner"].tolist() == [
        "holder:Holder",
        "q-learning",
    ]
    agent = results.agent("dilemma", "holder:Holder", seed=1)
    values = exact.values(agent.env, agent, horizon=10)
    recorded = results.seats.query("agent == 'holder:Holder' and seed == 1")["value"].tail(2)
    np.testing.assert_allclose(values, recorded)
    assert agent.batch.reset(seed=0)[0].shape == (6,)
    assert agent.schedule.start == 1
