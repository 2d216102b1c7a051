"""Keeps a peer's workload ready in a subprocess, so that measurements can be interleaved."""

import ast
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryFile
from typing import Any

from coopbench.speed.peers import Peer
from coopbench.speed.timing import Timer

SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
}
Call = tuple[str, tuple[Any, ...], dict[str, Any]]
"""A `"module:function"` of `coopbench.speed` that prepares a workload, with its args and kwargs."""

# The other interpreter imports `coopbench.speed` from this tree, and every other module from its
# own release. It finds code by name only through `WORKLOAD_FUNCTION`, `create_peer_call` and
# `_STARTUP_CODE`, so those strings must use the names in this tree, not those in the release.
WORKLOAD_FUNCTION = "workloads:prepare_workload"
_STARTUP_CODE = """
import importlib.util, sys, types
spec = importlib.util.find_spec("coopbench")
paths = {"coopbench": [*(spec.submodule_search_locations if spec else []), sys.argv[1]]}
for name, path in (paths | {"coopbench.speed": [f"{sys.argv[1]}/speed"]}).items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = path
from coopbench.speed.peers.worker import serve_calls
serve_calls(float(sys.argv[2]))
"""
_LIST_DISTRIBUTIONS_CODE = """
import json, importlib.metadata
print(json.dumps([(d.name, d.version) for d in importlib.metadata.distributions()]))
"""


class PeerError(RuntimeError):
    """An installed peer failed to run."""


def create_peer_call(peer: Peer) -> Call:
    return f"peers.{peer.function}", peer.arguments, {}


def build_command(python: str, code: str) -> list[str]:
    """Return the command line. Another interpreter ignores the working directory and PYTHONPATH."""
    return [python, "-P" if python == sys.executable else "-PE", "-c", code]


def get_last_line(stderr: str) -> str:
    return stderr.strip().rpartition("\n")[2]


@cache
def get_installed_versions(python: str) -> dict[str, str]:
    """Return the version of each distribution in `python`. Of duplicates, the importable one."""
    try:
        result = subprocess.run(
            build_command(python, _LIST_DISTRIBUTIONS_CODE),
            capture_output=True,
            text=True,
            check=True,
        )
        versions = json.loads(result.stdout)
    except (OSError, subprocess.CalledProcessError, json.JSONDecodeError) as error:
        raise ValueError(f"{python} is not allowed: it must be a Python interpreter") from error
    return {name.lower().replace("-", "_"): version for name, version in reversed(versions)}


def find_interpreter(peer: Peer, pythons: Sequence[str]) -> str | None:
    """Return the first of `pythons` that has the peer installed, or None."""
    return next(
        (python for python in pythons if peer.required_package in get_installed_versions(python)),
        None,
    )


@contextmanager
def start_worker(python: str, seconds: float) -> Iterator[Callable[[Call], float]]:
    """Yield a function that times one interval of a call. The subprocess idles between calls."""
    with (
        TemporaryFile("w+", errors="replace") as stderr,
        subprocess.Popen(
            [*build_command(python, _STARTUP_CODE), str(Path(__file__).parents[2]), str(seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            env=os.environ | SINGLE_THREAD_ENVIRONMENT,
        ) as process,
    ):

        def measure_rate(call: Call) -> float:
            assert process.stdin
            assert process.stdout
            if process.poll() is None:
                process.stdin.write(f"{call!a}\n".encode())
            if not (line := process.stdout.readline()):
                process.wait()
                stderr.seek(0)
                raise PeerError(get_last_line(stderr.read()) or "the peer's process exited")
            if isinstance(response := json.loads(line), str):
                raise PeerError(response)
            return response

        try:
            yield measure_rate
        finally:
            process.kill()


def serve_calls(seconds: float) -> None:
    """Reply to each call with a rate or an error message. The latest workload stays prepared."""
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # keep the peers' output out of the responses
    timers: dict[str, Timer] = {}
    for line in sys.stdin:
        response: float | str
        try:
            if line not in timers:
                timers.clear()
                function, arguments, options = ast.literal_eval(line)
                workload = resolve_name(f"coopbench.speed.{function}")(*arguments, **options)
                timers[line] = Timer(workload, seconds)
            response = timers[line].measure_rate()
        except Exception as error:
            response = f"{type(error).__name__}: {error}"
        print(json.dumps(response), file=responses)
