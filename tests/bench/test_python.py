"""`coopbench.run` and `load`, with agents and tasks defined outside importable modules."""

import subprocess
import sys

import numpy as np
import pytest
from bench_support import BLACKJACK, DILEMMA

import coopbench
from coopagents import Linear
from coopbench.execution import workers
from coopbench.experiments.objects import SerializedObject
from coopbench.reports import plots

NOTEBOOK = """
import numpy as np
import coopagents, coopbench, coopenvs
from coopenvs.tasks.matrix import PrisonersDilemma

def get_action():
    return ACTION if "a" in {"a", "b", "c"} else None

class Constant:
    def __init__(self, env, *, seed): pass
    def learn(self, steps): self.num_timesteps = steps
    def action_probabilities(self, batch): return np.eye(2)[[get_action()] * len(batch)]

class Subclass(coopagents.QLearning):
    pass

class CustomPayoffs(PrisonersDilemma):
    default_payoffs = (3, 0, 5, 1)
"""
SCRIPT = """
coopenvs.register("CustomPayoffs-v0", "__main__:CustomPayoffs", time_limit=1)
coopenvs.register("OneRound-v0", "coopenvs.tasks.matrix:PrisonersDilemma", time_limit=1)
coopbench.reports.page._ReportPage.write = lambda self: None
tasks = [{"env": "CustomPayoffs-v0"}, {"env": "OneRound-v0"}]
agents = [{"agent": Constant}, {"agent": Subclass}]
experiment = {"seeds": 1, "steps": 200, "tasks": tasks, "agents": agents}
ACTION = 0
results = coopbench.run(experiment, out="out", jobs=1)
agent = results.agent("OneRound-v0", "Subclass")
print(results.finals["return"].round(6).tolist(), type(agent) is Subclass)
"""


def test_unguarded_script_runs_its_agents_and_tasks(tmp_path):
    (tmp_path / "script.py").write_text(NOTEBOOK + "import coopbench.reports.page" + SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.splitlines()[-1:] == ["[3.0, 5.0, -1.0, 0.0] True"], process.stderr


def test_digest_depends_on_reachable_code_and_globals():
    def get_digest(text, action):
        namespace = {"__name__": "__main__", "ACTION": action}
        exec(text, namespace)
        return SerializedObject(namespace["Constant"]).digest

    original_digest = get_digest(NOTEBOOK, 0)
    assert get_digest("\n\nunrelated = 1" + NOTEBOOK, 0) == original_digest
    assert get_digest(NOTEBOOK, 1) != original_digest
    assert get_digest(NOTEBOOK.replace("return ACTION", "return 1 - ACTION"), 0) != original_digest


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    def always_defect(observation):
        return 1

    experiment = {
        "tasks": [
            {
                "name": "all",
                "env": DILEMMA,
                "seats": "all",
                "options": {"payoffs": np.array([3, 0, 5, 1])},
            },
            {
                "name": "one",
                "env": DILEMMA,
                "options": {"others": always_defect, "max_episode_steps": 5},
            },
        ],
        "agents": [
            {"agent": "q-learning", "settings": {"epsilon": Linear(1.0, 1.0)}},
            {"agent": "random"},
        ],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "LocalWorkers", lambda count: workers.InProcessWorker())
        patch.setattr("coopbench.reports.page._ReportPage.write", lambda self: None)
        return coopbench.run(
            experiment, tmp_path_factory.mktemp("out"), seeds=3, steps=8000, evaluations=2
        )


def test_curves_start_at_step_0_with_every_measure_and_interval(results):
    assert results.measures("all") == [
        *("score", "return", "training_return", "nash_conv", "welfare_gap"),
        *("efficiency", "equality", "cooperation", "return of player_0", "return of player_1"),
    ]
    curves = results.curves.query("task == 'all' and agent == 'q-learning'").set_index(
        ["measure", "step"]
    )
    assert curves.loc["cooperation"].index.tolist() == [0, 4000, 8000]
    assert curves.loc[("cooperation", 0), "value"] == pytest.approx(0.5, abs=0.02)
    assert (curves["low"] <= curves["value"] + 1e-9).all()
    # With ε = 1, training actions are uniform and average 2.25 a round, for any greedy policy.
    assert curves.loc["training_return", "value"].tolist() == pytest.approx([450] * 2, abs=10)
    finals = results.finals.query("task == 'all' and agent == 'q-learning'")
    assert curves.loc[("return", 8000), "value"] == pytest.approx(finals["return"].mean())


def test_object_options_apply_and_load_returns_same_summary(results):
    scale = results.scales["one"]
    assert scale["ceiling"] == pytest.approx(-2 * sum(0.95**step for step in range(5)))
    assert coopbench.load(results.folder).summary.equals(results.summary)
    assert set(coopbench.load(results.folder, "mean").summary["statistic"]) == {"mean"}


def test_figure_plots_each_agent_and_random_baseline(results):
    *agents, random = results.figure("cooperation", "all").axes[0].lines
    assert len(agents) == 2
    assert random.get_ydata()[0] == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="Did you mean 'cooperation'"):
        results.figure("coperation", "all")
    with pytest.raises(ValueError, match="Give task="):
        results.figure()


@pytest.mark.parametrize("count", [2, 8])
def test_equal_curves_have_distinct_widths_and_markers(results, count):
    random_curve = results.curves.query("task == 'all' and agent == 'random'")
    names = list("abcdefgh"[:count])
    equal_curves = random_curve.loc[random_curve.index.repeat(count)].assign(
        agent=names * len(random_curve)
    )
    figure = plots.plot_measure(plots.LearningCurves(equal_curves, names, {}, 1), "cooperation")
    widths = [line.get_linewidth() for line in figure.axes[0].lines]
    assert np.diff(widths).max() < -0.2
    assert len({line.get_marker() for line in figure.axes[0].lines}) == count


def test_failed_run_raises_with_traceback(tmp_path, no_figures):
    def failing_factory(env, *, seed):
        raise KeyError("factory failed")

    with pytest.raises(
        RuntimeError, match=r"(?s)failing_factory on Blackjack.*Traceback.*factory failed"
    ):
        coopbench.run(
            {"tasks": [{"env": BLACKJACK}], "agents": [{"agent": failing_factory}]},
            tmp_path,
            seeds=1,
        )
