"""Level-based foraging: rules, scripts and the task class."""

from coopenvs.tasks.foraging.rules import EAST, LOAD, NORTH, SOUTH, WAIT, WEST
from coopenvs.tasks.foraging.task import LevelBasedForaging

__all__ = ["EAST", "LOAD", "NORTH", "SOUTH", "WAIT", "WEST", "LevelBasedForaging"]
