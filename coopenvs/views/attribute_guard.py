"""Rejects attribute assignments that would have no effect on an environment's behaviour."""

from coopenvs.core import checks, reward_shaping
from coopenvs.core.markers import is_builtin
from coopenvs.core.task import Task

_READ_ONLY_ATTRIBUTES = {
    *("task", "batch", "rows", "seat", "seats", "possible_agents", "n_agents"),
    *("num_envs", "num_worlds", "autoreset_mode", "vector_reward"),
}
# Read-only in built-in classes only: a subclass may override these to match its outputs.
_METADATA_SUFFIXES = ("_space", "_spaces", "state_names", "reward_names", "reward_dim")
_VIEW_OPTIONS = {
    *("others", "deterministic", "all_seats", "n_envs", "copy", "seed"),
    *("max_cycles", "max_episode_steps", "time_limit"),
}
_THIRD_PARTY_ATTRIBUTES = ("gamma", "s")  # settable in some third-party environments


def get_option_names(task: Task) -> set[str]:
    """Return every keyword argument that an environment of `task` can be created with."""
    return {
        *checks.list_keyword_names(type(task)),
        *reward_shaping.OPTION_NAMES,
        *_VIEW_OPTIONS,
        *_READ_ONLY_ATTRIBUTES,
    }


class AttributeGuard:
    """A mixin that validates attribute assignments once `_built` is True.

    Properties, which apply the change, and names that the environment does not use are allowed. The
    check costs as much as a small step, so `step` methods write directly to `__dict__`.
    """

    task: Task
    _built = False

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_" and self._built:
            self._check_assignment(name, value)
        object.__setattr__(self, name, value)

    def _check_assignment(self, name: str, value: object) -> None:
        cls = type(self)
        if isinstance(getattr(cls, name, None), property):
            return
        is_builtin_class = is_builtin(cls)
        if not hasattr(self, name):
            rules = self.task.rules
            fields = [field[0] for field in (*rules.world, *rules.piece)]
            if is_builtin_class and name in (
                *get_option_names(self.task),
                *fields,
                *_THIRD_PARTY_ATTRIBUTES,
            ):
                self._raise_read_only(name)
        elif name in _READ_ONLY_ATTRIBUTES or (
            is_builtin_class and name.endswith(_METADATA_SUFFIXES)
        ):
            current_value = getattr(self, name)
            if not (isinstance(value, type(current_value)) and value == current_value):
                self._raise_read_only(name)
        elif is_builtin_class and name == "state" and not callable(value):
            self._raise_read_only(name)

    def _raise_read_only(self, name: str) -> None:
        raise AttributeError(
            f"{name} cannot be set on an environment of {type(self.task).__name__} after "
            "construction: create a new environment with the required options, or use a wrapper"
        )
