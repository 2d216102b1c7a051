"""The Cellular task (`task.py`) and its spatial index (`torus.py`)."""

from coopenvs.tasks.cellular.task import Cellular

__all__ = ["Cellular"]
