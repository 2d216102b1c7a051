"""A round robin of a matrix game, and its report."""

from coopbench.tournament.round_robin import GAMES, Standings, Traits, tournament

__all__ = ["GAMES", "Standings", "Traits", "tournament"]
