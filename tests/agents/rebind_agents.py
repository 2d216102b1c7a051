"""Rebinds agents to environments with equal spaces. Run with bounds checks enabled."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from agent_support import WRAPPERS, make_env

import coopagents

GRID = {"size": 3, "bases": ((0, 0), (0, 2)), "store": (2, 1), "cheese": 2}
# The environments in each list have equal observation and action spaces.
COMPATIBLE_ENVS = [
    [("one", "Maze", {"size": 7, "layout_seed": seed, "teleports": seed % 2}) for seed in range(3)],
    [
        *(("one", "Traffic", {"size": 5, "cars": n, "seat": n - 1}) for n in (1, 3, 6)),
        *(("parallel", "Traffic", {"size": 5, "cars": n}) for n in (1, 3)),
    ],
    [
        *(("one", "PrisonersDilemma", {"seat": seat, "others": "joss"}) for seat in (0, 1)),
        *((view, "Chicken", {"max_cycles": 7}) for view in ("aec", "parallel")),
    ],
    [
        ("one", "Satyr", GRID | {"stage": 1}),
        ("one", "Satyr", GRID | {"stage": 4, "seat": 1}),
        ("one", "Satyr", GRID | {"stage": 4, "vector_reward": True}),
        *((view, "Satyr", GRID | {"stage": n}) for view in ("aec", "parallel") for n in (1, 5)),
    ],
]
AGENT_NAMES = ("q-learning", "korgaonkar", "monte-carlo", "dyna-q", "wolf-phc", "lenient-q")
EXPECTED_ERRORS = (
    "number of seats to fill",
    "reward components",
    "takes scalar rewards",
    "has one",
)


def rebind_agent(agent, env, method, path):
    if method == "load":
        agent.save(path)
        return coopagents.load(path, env)
    if method == "set_env":
        agent.set_env(env)
    else:
        agent.env = env
    return agent


def train_across_envs(name, source, target, method, wrap, path):
    settings = {"planning": 2} if name == "dyna-q" else {}
    agent = coopagents.make(name, make_env(*source[:2], **source[2]), seed=1, **settings).learn(24)
    agent = rebind_agent(agent, wrap(make_env(*target[:2], **target[2])), method, path).learn(48)
    return agent.q, agent.policy


def main(case_count, path):
    rng, match_count = np.random.default_rng(0), 0
    for _ in range(case_count):
        env_specs = COMPATIBLE_ENVS[rng.integers(len(COMPATIBLE_ENVS))]
        source, target = (env_specs[index] for index in rng.integers(len(env_specs), size=2))
        case = rng.choice(AGENT_NAMES), source, target, rng.choice(["load", "set_env", "assign"])
        wrapper = WRAPPERS[target[0]]
        if target[0] == "one" and "vector_reward" not in target[2] and rng.random() < 0.5:
            wrapper = gymnasium.wrappers.RecordEpisodeStatistics
        try:
            compiled = train_across_envs(*case, lambda env: env, path)
        except ValueError as error:
            if not any(fragment in str(error) for fragment in EXPECTED_ERRORS):
                raise
            continue
        np.testing.assert_equal(
            compiled, train_across_envs(*case, wrapper, path), err_msg=str(case)
        )
        match_count += 1
    print(match_count)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
