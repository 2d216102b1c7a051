"""Repeated matrix games: custom payoff tables, preset games, Prisoner's Dilemma and Chicken."""

from coopenvs.tasks.matrix.dilemma import COOPERATE, DEFECT, Chicken, PrisonersDilemma
from coopenvs.tasks.matrix.rules import NO_MOVE, rounds_of
from coopenvs.tasks.matrix.task import MatrixGame

__all__ = [
    "COOPERATE",
    "DEFECT",
    "NO_MOVE",
    "Chicken",
    "MatrixGame",
    "PrisonersDilemma",
    "rounds_of",
]
