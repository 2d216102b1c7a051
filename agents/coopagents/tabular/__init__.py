"""Task-independent tabular learners, and the API for writing one."""

from coopagents.tabular.agent import TabularAgent
from coopagents.tabular.algorithm import VALUES, Algorithm, Table, Transition
from coopagents.tabular.exploration import argmax, draw, maximum
from coopagents.tabular.settings import ALPHA, GAMMA, Choice, Number, Whole
from coopagents.tabular.step_sizes import step_size, visit

__all__ = [
    "ALPHA",
    "GAMMA",
    "VALUES",
    "Algorithm",
    "Choice",
    "Number",
    "Table",
    "TabularAgent",
    "Transition",
    "Whole",
    "argmax",
    "draw",
    "maximum",
    "step_size",
    "visit",
]
