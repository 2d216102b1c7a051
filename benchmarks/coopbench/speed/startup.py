"""Times short programs in new processes, including import and compilation."""

import os
import subprocess
from typing import NamedTuple

from coopbench.clock import cpu_clock
from coopbench.speed.peers import worker

COLD, WARM, WARM_VARIANT = "cache=cold", "cache=warm", "cache=warm options=other"


class Program(NamedTuple):
    """`code` is timed after `setup`. `variant` has other options, and should compile nothing."""

    code: str
    variant: str = ""
    setup: str = ""

    def get_stages(self) -> dict[str, str]:
        """Return each stage's code, in the order in which they share an initially empty cache."""
        if self.setup:
            return {WARM: self.code}
        variant_stage = {WARM_VARIANT: self.variant} if self.variant else {}
        return {COLD: self.code, WARM: self.code} | variant_stage


_IMPORTS = "import gymnasium, pettingzoo, coopagents, coopenvs\n"
_SOLVE = """
maze = gymnasium.make(env_id{})
agent = coopagents.QLearning(maze, seed=0{}).learn({}){}
coopenvs.exact.value(maze, agent.policy), coopenvs.exact.solve(maze).value
"""
_PPO = "coopagents.PPO(pettingzoo.make('parallel', env_id), seed=0{}).learn({})"
PROGRAMS = {
    "import": Program("import coopenvs", setup="import gymnasium"),
    "first_step": Program(
        "import gymnasium, coopenvs; env = gymnasium.make(env_id); env.reset(seed=0); "
        "env.step(env.action_space.sample())"
    ),
    "first_solution": Program(
        _IMPORTS + _SOLVE.format("", "", 1_000_000, ""),
        _IMPORTS + _SOLVE.format(", size=15", ", alpha=0.2, runs=2", 500_000, ".run(0)"),
    ),
    "first_ppo": Program(
        _IMPORTS + _PPO.format("", 16_384),
        _IMPORTS + _PPO.format(", hidden=(48, 32, 32), runs=2", 8192),
    ),
}


def measure_startup_rate(
    python: str, setup: str, code: str, env_id: str, cache_directory: str
) -> float:
    """Run `code` in a new process, and return the reciprocal of its duration in seconds."""
    timer_call = f"time.{cpu_clock().__name__}()"
    lines = (
        setup,
        f"import time; env_id, start = {env_id!r}, {timer_call}",
        code,
        f"print({timer_call} - start)",
    )
    result = subprocess.run(
        worker.build_command(python, "\n".join(lines)),
        # pip compiles the baseline's bytecode, so an editable install must cache its own too.
        env=os.environ
        | worker.SINGLE_THREAD_ENVIRONMENT
        | {"NUMBA_CACHE_DIR": cache_directory, "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise worker.PeerError(worker.get_last_line(result.stderr))
    return 1 / float(result.stdout)
