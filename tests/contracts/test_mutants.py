"""Mutants of the manual's task, learner and reward rule never give a wrong result or a crash.

Each index and each returned value gets an offset that is read at run time, so one compiled kernel
serves all mutants. The reference is the same mutant in plain Python, where NumPy checks the bounds.
"""

import ast
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import gymnasium
import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from coopagents.tabular import Whole
from coopenvs.core.episodes import play_task

DOCS = Path(__file__).parents[2] / "docs"
OFFSETS = st.integers(-3, 3) | st.sampled_from([4, -5, 25, 1000, -1000, 2**31, -(2**40)])
HYPOTHESIS_SETTINGS = settings(derandomize=True, max_examples=150, deadline=None, database=None)


class OffsetInserter(ast.NodeTransformer):
    """Adds `config.offset` to the index or return value whose number is `config.site`."""

    def __init__(self, rule_names):
        self.rule_names, self.site_rules, self.rule = rule_names, [], None

    def visit_ClassDef(self, node):
        if any(ast.unparse(base) == "NamedTuple" for base in node.bases):
            node.body += ast.parse("site: int = -1\noffset: int = 0").body
        return self.generic_visit(node)

    def visit_FunctionDef(self, node):
        if node.name in self.rule_names:
            self.rule = node
            self.generic_visit(node)
            self.rule = None
        return node

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if self.rule:
            indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            mutated = [self.add_offset(f"int({ast.unparse(index)})") for index in indices]
            node.slice = ast.Tuple(mutated) if len(mutated) > 1 else mutated[0]
        return node

    def visit_Return(self, node):
        self.generic_visit(node)
        node.value = self.add_offset(f"({ast.unparse(node.value)})")
        return node

    def add_offset(self, expression):
        config_name, site = self.rule.args.args[0].arg, len(self.site_rules)
        self.site_rules.append(self.rule.name)
        return (
            ast.parse(f"{expression} + {config_name}.offset * ({config_name}.site == {site})")
            .body[0]
            .value
        )


@cache
def load_example(page, class_name, rule_names):
    """Return the instrumented class, and the name of the rule at each mutation site."""
    blocks = re.findall(r"```python[^\n]*\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
    tree = ast.parse(next(block for block in blocks if f"class {class_name}(" in block))
    while not isinstance(tree.body[-1], ast.ClassDef):
        tree.body.pop()
    inserter, namespace = OffsetInserter(rule_names), {"__name__": "manual"}
    exec(ast.unparse(inserter.visit(tree)), namespace)
    return namespace[class_name], inserter.site_rules


def assert_matches_plain_python(compute, rule_name):
    def get_result():
        try:
            return compute()
        except (IndexError, ValueError) as error:
            return error

    with mock.patch.object(numba.config, "DISABLE_JIT", True):
        expected = get_result()
    actual = get_result()
    if isinstance(expected, Exception):
        assert isinstance(actual, Exception)
        assert re.search(rf"rule ({rule_name})\b", str(actual), re.I)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


@HYPOTHESIS_SETTINGS
@given(data=st.data(), offset=OFFSETS)
def test_mutated_task_matches_plain_python(data, offset):
    cls, site_rules = load_example("adding-a-task.md", "StagHunt", ("reset", "step", "observe"))
    site = data.draw(st.integers(0, len(site_rules) - 1))
    task = cls()
    vars(task)["config"] = task.config._replace(site=site, offset=offset)
    players = {0: "random", 1: "follower"}
    assert_matches_plain_python(lambda: play_task(task, players, 2, 0, 8).returns, site_rules[site])


@cache
def create_mutable_learner():
    cls, site_rules = load_example("adding-a-learner.md", "DoubleQ", ("update", "value"))
    mutation = {"site": Whole(-1, -1, 100), "offset": Whole(0, -(2**50), 2**50)}
    cls.algorithm = replace(cls.algorithm, settings=cls.algorithm.settings | mutation)
    return cls, site_rules


@HYPOTHESIS_SETTINGS
@given(data=st.data(), offset=OFFSETS)
def test_mutated_learner_matches_plain_python(data, offset):
    cls, site_rules = create_mutable_learner()
    site = data.draw(st.integers(0, len(site_rules) - 1))

    def train():
        # The mutation is set after construction, to bypass the plain-Python validation.
        agent = cls(gymnasium.make("coopenvs/PrisonersDilemma-v0"), epsilon=0.5, seed=0)
        agent.settings = {"site": site, "offset": offset}
        agent.learn(20)
        return agent.table("q1"), agent.table("q2")

    assert_matches_plain_python(train, site_rules[site])


@HYPOTHESIS_SETTINGS
@given(data=st.data(), offset=OFFSETS)
def test_mutated_reward_rule_matches_plain_python(data, offset):
    cls, site_rules = load_example("players.md", "Maximin", ("share",))
    reward_rule = cls(0.5, data.draw(st.integers(0, len(site_rules) - 1)), offset)
    task = gymnasium.make("coopenvs/PrisonersDilemma-v0", reward_rule=cls(0.5)).unwrapped.task
    task = task.copy_with_reward_rule(reward_rule)  # bypasses the plain-Python validation
    assert_matches_plain_python(lambda: play_task(task, "random", 2, 0, 8).returns, "share")
