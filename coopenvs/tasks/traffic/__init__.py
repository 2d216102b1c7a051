"""The Traffic task (`task.py`) and its road network (`city.py`)."""

from coopenvs.tasks.traffic.task import Traffic

__all__ = ["Traffic"]
