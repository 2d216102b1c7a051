"""`coopbench report` reads format 1 directories and escapes user-supplied names."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import gymnasium
import pytest
from bench_support import BLACKJACK, invoke_cli, read_table, write_agents

import coopbench
from coopbench import load_agent
from coopbench.execution.store import to_file_name
from coopenvs import exact

RESULTS_V1 = Path(__file__).parents[1] / "fixtures" / "results-v1"
UNSAFE_NAMES = [
    "<script>alert(1)</script>",
    "../../up",
    '=SUM(1,"2")',
    "$\\frac{$ [/red] {{ 7*7 }}",
]


class PageParser(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed((directory / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = shutil.copytree(RESULTS_V1, tmp_path_factory.mktemp("report") / "results")
    invoke_cli(directory, "report", ".")
    return directory


def test_format_1_directory_has_the_documented_columns(report_directory):
    runs, summary = read_table(report_directory, "runs"), read_table(report_directory, "summary")
    assert set(runs) >= {"task", "agent", "seed", "step", "return", "score", "cpu_seconds"}
    assert set(summary) >= {"return", "score", "low", "high", "solved", "cpu_seconds_to_solve"}
    assert summary[["task", "agent", "seeds"]].values.tolist() == [
        ["blackjack", "q-learning", 2],
        ["dilemma", "q-learning", 2],
    ]
    final_scores = runs[runs["point"] == 3].groupby("task")["score"].mean()
    assert summary["score"].tolist() == pytest.approx(final_scores.tolist())
    assert read_table(report_directory, "tuning")["chosen"].sum() == 1
    assert "another run" in read_table(report_directory, "crossplay")["partner"].values


def test_format_1_agent_has_its_recorded_return(report_directory):
    agent = load_agent(report_directory, "blackjack", "q-learning", seed=1)
    recorded = read_table(report_directory, "finals").set_index(["task", "seed"])["return"][
        "blackjack", 1
    ]
    assert exact.value(gymnasium.make(BLACKJACK), agent.policy) == pytest.approx(recorded)


def test_page_is_self_contained(report_directory):
    page = PageParser(report_directory)
    assert sum(link.startswith("data:image/png") for link in page.links) == 5
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert not page.tags & {"script", "link"}


def test_every_measure_has_a_figure_and_the_summary_is_latex(report_directory):
    figures = {
        path.stem: path.read_bytes()
        for path in (report_directory / "figures" / "dilemma").iterdir()
    }
    metrics = {"efficiency", "equality_of_mean_returns", "cooperation"}
    assert set(figures) == {"score", "return", *metrics}
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in figures.values())
    score = read_table(report_directory, "summary")["score"][0]
    assert f"${score:.3f}$" in (report_directory / "summary.tex").read_text()


@pytest.mark.parametrize("results", ["results-v1", "results-v2/results"])
def test_equality_of_an_earlier_release_is_reported_under_another_name(results):
    summary = coopbench.load(RESULTS_V1.parent / results).summary
    assert "equality" not in summary
    assert summary["equality_of_mean_returns"].notna().any()


def test_page_explains_the_equality_of_an_earlier_release(report_directory):
    assert (
        sum(
            "shown as the equality of mean returns" in text
            for text in PageParser(report_directory).texts
        )
        == 1
    )


def test_directory_without_results_is_rejected(tmp_path):
    assert "contains no results" in invoke_cli(tmp_path, "report", ".", status=2)


def test_unsafe_names_are_escaped(tmp_path):
    write_agents(tmp_path)
    names = list(map(json.dumps, UNSAFE_NAMES))
    (tmp_path / "a.toml").write_text(
        f"name = {names[0]}\ndescription = {names[0]}\nseeds = 1\nsteps = 2\n"
        + "".join(f'[[tasks]]\nname = {name}\nenv = "{BLACKJACK}"\n' for name in names[:2])
        + "".join(f'[[agents]]\nname = {name}\nagent = "my_agents:Fixed"\n' for name in names)
    )
    output_directory = tmp_path / "deep" / "out"
    output = invoke_cli(tmp_path, "run", "a.toml", "--out", output_directory)
    page = PageParser(output_directory)
    assert "script" not in page.tags
    assert all(name in page.texts and name in output for name in UNSAFE_NAMES)
    expected = [f"'{name}" if name[0] == "=" else name for name in UNSAFE_NAMES]
    assert read_table(output_directory, "summary")["agent"].tolist() == expected * 2
    assert (
        r"\$\textbackslash{}frac\{\$ {[}/red{]} \{\{ 7{*}7 \}\}"
        in (output_directory / "summary.tex").read_text()
    )
    assert list(output_directory.parent.iterdir()) == [output_directory]
    assert all(re.fullmatch(r"\w[\w.-]*", path.name) for path in output_directory.rglob("*"))


def test_distinct_names_have_distinct_file_names():
    names = ["maze", "Maze", "maze!", "迷路", "迷宮", "con", "x" * 300, "x" * 301]
    files = list(map(to_file_name, names))
    assert len({name.lower() for name in files}) == len(names)
    assert files[0] == "maze"
    assert "con" not in files
    assert all(re.fullmatch(r"[a-z0-9-]{1,70}", name) for name in files)
