"""A discretiser for Cellular's ray observations."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core.compiling import rule
from coopenvs.core.task import Array
from coopenvs.tasks.cellular.task import (
    CHANNELS,
    FOOD,
    OBSTACLE,
    OTHER_SPECIES,
    OWN_SPECIES,
    PREDATOR,
    WATER,
)

NEED_COUNT = 2  # hunger and thirst, after the rays
# Proximity thresholds, where 1 is contact. A walker may be approaching, so its threshold is lower.
NEAR_OBSTACLE, NEAR_WALKER = 0.75, 0.6
HAZARD_COUNT = 5  # none, or an obstacle or a walker to the left or right
TURN_RATES = (-1.0, -0.6, -0.25, 0.0, 0.25, 0.6, 1.0)


class Rays(NamedTuple):
    rays: int

    @rule
    def encode(self, observation: Array) -> int:
        """Encode the ray with the nearest item, and the type and side of the nearest hazard."""
        item, nearest, hazard, max_urgency = 0, 0.0, 0, 0.0
        for ray in range(self.rays):
            channels = observation[ray * CHANNELS : (ray + 1) * CHANNELS]
            item_proximity = np.float64(max(channels[FOOD], channels[WATER]))
            if item_proximity > nearest:
                item, nearest = 1 + ray, item_proximity
            obstacle = np.float64(channels[OBSTACLE]) - NEAR_OBSTACLE
            walker = np.float64(
                max(channels[OWN_SPECIES], channels[OTHER_SPECIES], channels[PREDATOR])
            )
            walker -= NEAR_WALKER
            if max(obstacle, walker) > max_urgency:
                side = 2 * ray // self.rays
                hazard, max_urgency = 1 + 2 * side + int(walker > obstacle), max(obstacle, walker)
        return item * HAZARD_COUNT + hazard


@dataclass(frozen=True)
class Sight:
    """Encodes the directions of the nearest item and hazard. Its actions turn at full speed."""

    kind: str = field(default="sight", init=False, repr=False)

    def observations(self, space: spaces.Box) -> tuple[Rays, int]:
        rays, remainder = divmod(space.shape[0] - NEED_COUNT, CHANNELS)
        if len(space.shape) != 1 or rays < 1 or remainder:
            raise ValueError(f"Sight reads Cellular's observations, not {space}: try Bins")
        return Rays(rays), (1 + rays) * HAZARD_COUNT

    def actions(self, space: spaces.Box) -> Array:
        if space.shape != (2,):
            raise ValueError(f"Sight makes Cellular's actions, not {space}: try Bins")
        return np.array([(1.0, turn) for turn in TURN_RATES], np.float32)
