"""Tracks the paths that a user's code reads, tests for or lists, so that a change repeats a run."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from coopbench.experiments import user_modules
from coopbench.experiments.sources import compute_digest

# The state of a path is the digest of a file's contents, `_LISTING` and the digest of a
# directory's entries, `_EXISTS` if only its existence was tested, or `_ABSENT`.
PathStates = dict[str, str]
_ABSENT, _EXISTS, _LISTING = "absent", "exists", "listing "
_SYSTEM_DIRECTORIES = ("proc", "sys", "dev", "etc", "usr")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_PATH_MODULES = ("os", "genericpath", "posixpath", "ntpath", "pathlib", "glob")
_states_by_key: dict[str, PathStates] = {}  # by key, since a process imports a module only once
_written_paths: set[str] = set()
_hook_state = threading.local()


@dataclass(frozen=True)
class _Scope:
    key: str
    module_keys: Mapping[str, str]
    ignored_threads: frozenset[int | None]


_scopes: list[_Scope] = []


@contextmanager
def track_reads(key: str, module_keys: Mapping[str, str]) -> Iterator[PathStates]:
    """Yield a dict that is filled, on exit, with the state of each path when it was first read.

    Args:
        key: Identifies the job's code. Reads of earlier jobs with this key are included.
        module_keys: A key for each of the user's modules, by name. A read also belongs to the
            modules on the call stack, since they may cache the contents for another job.
    """
    _install_hooks()
    other_threads = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
    states: PathStates = {}
    _scopes.append(_Scope(key, module_keys, frozenset(other_threads)))
    try:
        yield states
    finally:
        _scopes.pop()
    for name in (key, *module_keys.values()):
        for path, state in sorted(_states_by_key.get(name, {}).items()):
            if path not in _written_paths:
                _merge_state(states, _make_relative(path), state)


def discard_stale_reads(*keys: str) -> set[str]:
    """Return the paths that changed since they were read under `keys`. If any, reset `keys`."""
    changed_paths = {
        path
        for key in keys
        for path, state in _states_by_key.get(key, {}).items()
        if path not in _written_paths and _get_state(path, state) != state
    }
    if changed_paths:
        for key in keys:
            _states_by_key.pop(key, None)
    return changed_paths


def get_unshared_states(worker_states: PathStates) -> PathStates:
    """Return the local state of the paths that exist either here or on a remote worker only."""
    return {
        path: local_state
        for path, state in worker_states.items()
        if ((local_state := _get_state(path, state)) == _ABSENT) != (state == _ABSENT)
    }


def has_changed_paths(states: PathStates, unshared_states: PathStates) -> bool:
    """Return whether a path is neither in its state on the worker nor in its local state then."""
    return any(
        _get_state(path, state) not in (state, unshared_states.get(path))
        for path, state in states.items()
    )


@cache
def _install_hooks() -> None:
    sys.addaudithook(_on_audit_event)
    # os.stat raises no audit event. Monitoring also sees `from os.path import exists`, and
    # pathlib calls these functions. On Windows they are written in C, and cannot be monitored.
    monitoring = sys.monitoring
    tool_id = next((index for index in (3, 4) if monitoring.get_tool(index) is None), None)
    if tool_id is None:
        raise RuntimeError("coopbench needs sys.monitoring tool id 3 or 4, and both are in use")
    monitoring.use_tool_id(tool_id, "coopbench")
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _on_existence_test)
    for function in (os.path.exists, os.path.lexists, os.path.isfile, os.path.isdir):
        if isinstance(function, FunctionType):
            monitoring.set_local_events(tool_id, function.__code__, monitoring.events.PY_START)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _scopes:
        return
    if event == "open":
        _record_access(arguments[0], "write" if arguments[2] & _WRITE_FLAGS else "read")
    elif event == "os.mkdir":
        _record_access(arguments[0], "write")
    elif event == "os.rename":
        _record_access(arguments[1], "write")
    elif event in ("os.listdir", "os.scandir"):
        # Libraries list the entries of sys.path, which contains the working directory.
        filename = _get_caller(sys._getframe(1)).f_code.co_filename
        if not filename.startswith("<frozen") and _is_input(os.path.abspath(filename), Path.cwd()):
            _record_access(arguments[0] or os.curdir, "list")


def _on_existence_test(code: CodeType, _offset: int) -> None:
    if _scopes:
        frame = sys._getframe(1)
        # The runner tests whether each string option names a file.
        if _get_package(_get_caller(frame)) != "coopbench":
            _record_access(frame.f_locals[code.co_varnames[0]], "test")


def _get_caller(frame: FrameType) -> FrameType:
    while frame.f_back and _get_package(frame) in _PATH_MODULES:
        frame = frame.f_back
    return frame


def _get_package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _record_access(target: object, access: str) -> None:
    scopes = _scopes[-1:]  # a copy, since the job's thread may leave the scope meanwhile
    if not scopes or threading.get_ident() in scopes[0].ignored_threads:
        return
    if getattr(_hook_state, "is_active", False) or not isinstance(
        target, str | bytes | os.PathLike
    ):
        return
    _hook_state.is_active = True  # computing a state opens the file too
    try:
        with suppress(OSError, ValueError):  # the user's own call reports a bad path
            _record_path(scopes[0], os.path.abspath(os.fsdecode(target)), access)
    finally:
        _hook_state.is_active = False


def _record_path(scope: _Scope, path: str, access: str) -> None:
    if access == "write":
        _written_paths.add(path)
        return
    with suppress(ValueError):
        path = source_from_cache(path)
    if path in _written_paths or not _is_input(path, Path.cwd()):
        return
    state = _get_state(path, {"read": "", "test": _EXISTS, "list": _LISTING}[access])
    keys = {scope.key}
    frame: FrameType | None = sys._getframe()
    while frame:
        keys.add(scope.module_keys.get(frame.f_globals.get("__name__", ""), scope.key))
        frame = frame.f_back
    for key in keys:
        _merge_state(_states_by_key.setdefault(key, {}), path, state)


def _merge_state(states: PathStates, path: str, state: str) -> None:
    if states.get(path, _EXISTS) == _EXISTS:
        states[path] = state


def _is_input(name: str, working_directory: Path) -> bool:
    """Exclude caches, and the files of Python, of libraries, of the system and of this project."""
    path = Path(name)
    if user_modules.is_installed(path) or name.startswith(_get_project_directories()):
        return False
    is_local = path.is_relative_to(working_directory)
    components = path.relative_to(working_directory).parts if is_local else path.parts
    is_system = not is_local and len(components) > 1 and components[1] in _SYSTEM_DIRECTORIES
    is_cache = path.suffix in (".nbi", ".nbc") or any(
        component in ("__pycache__", ".git") or component.startswith(user_modules.TEMPORARY_PREFIX)
        for component in components
    )
    return not (is_system or is_cache)


@cache
def _get_project_directories() -> tuple[str, ...]:
    return tuple(
        f"{path}{os.sep}"
        for name in user_modules.PROJECT_PACKAGES
        for path in user_modules.find_package_paths(name)
    )


def _make_relative(path: str) -> str:
    """Make a path inside the working directory relative, so that a project can be moved."""
    is_local = Path(path).is_relative_to(Path.cwd())
    return Path(path).relative_to(Path.cwd()).as_posix() if is_local else path


def _get_state(path: str, recorded_state: str) -> str:
    """Return the current state of `path`, in the same detail as `recorded_state`."""
    if not os.path.exists(path):
        return _ABSENT
    with suppress(OSError):
        if recorded_state.startswith(_LISTING):
            return _LISTING + compute_digest(sorted(set(os.listdir(path)) - {"__pycache__"}))
        if recorded_state != _EXISTS and os.path.isfile(path):
            status = os.stat(path)
            version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            return _hash_file(os.path.abspath(path), version)
    return _EXISTS


@cache
def _hash_file(path: str, _version: tuple[int, int, int]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
