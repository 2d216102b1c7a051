"""A mutable mapping of an agent's settings that applies each change to the agent."""

import copy
import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from coopagents import schedules
from coopenvs.core import checks

if TYPE_CHECKING:
    from coopagents.agent import Agent


class AgentConfig(MutableMapping[str, Any]):
    """The settings of one agent. An assignment is validated, and takes effect or raises.

    Attributes:
        data: The validated values. The dict is replaced, never modified.
    """

    def __init__(self, agent: Agent, data: dict[str, Any]) -> None:
        self._agent: Agent = weakref.proxy(agent)  # a cycle would delay freeing its tables
        self.data = data

    def apply_changes(self, changes: Mapping[str, Any]) -> None:
        """Validate `changes` together, and apply all of them or none."""
        agent, current = self._agent, self.data
        class_name = agent.__class__.__name__
        if unknown_names := sorted(changes.keys() - current.keys()):
            hint = checks.format_suggestion(unknown_names[0], current)
            raise AttributeError(f"{class_name} has no setting {unknown_names[0]!r}. {hint}")
        if agent._selection is not None:
            raise ValueError(
                "The runs and seats of an agent share its settings: change them on that agent, "
                "or on a copy.copy of this run or seat"
            )
        updated = agent._validate_settings(current | dict(changes))
        for name in [name for name in changes if updated[name] != current[name]]:
            if name in agent._immutable_settings:
                raise ValueError(f"{name} is fixed when a {class_name} is built: make a new agent")
            if name != "weights":  # weight schedules are indexed by the episode step
                updated[name] = schedules.start_at_counters(updated[name], agent._counters[0])
        self.replace_data(updated)

    def replace_data(self, data: dict[str, Any]) -> None:
        """Apply validated values to the agent, or restore the previous ones if that raises."""
        previous, self.data = self.data, data
        try:
            self._agent._apply_config()
        except Exception:
            self.data = previous
            raise
        self._agent._sync_children()

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        return copy.deepcopy(value) if isinstance(value, list | dict) else value

    def __setitem__(self, name: str, value: Any) -> None:
        self.apply_changes({name: value})

    def __delitem__(self, name: str) -> None:
        raise TypeError(f"The setting {name!r} cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (dict(self),)  # a copy is a plain dict, detached from the agent

    def __repr__(self) -> str:
        return repr(self.data)
