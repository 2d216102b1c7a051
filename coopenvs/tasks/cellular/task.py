"""Cellular (Sterne 2002, chapter 7): animals forage with ray sensors on a crowded torus."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.outcome import Outcome
from coopenvs.core.randomness import below, uniform
from coopenvs.core.task import Array, Record, Rules, Task
from coopenvs.tasks.cellular import torus
from coopenvs.tasks.cellular.torus import ANGLE, CHANNEL, DISTANCE, NO_INDEX, Torus, is_within

# The channels of a ray. They are also the piece types, where every species is ANIMAL.
FOOD, WATER, OBSTACLE, OWN_SPECIES, OTHER_SPECIES, PREDATOR = range(6)
ANIMAL, CHANNELS = OWN_SPECIES, 6
COLLISION, HUNGER, PREDATION = 2, 3, 4  # reward components, after FOOD and WATER
SPEED, TURN = 0, 1  # indices into an action
FORAGER, HUNTER, RANDOM = range(3)

RADIUS, OBSTACLE_RADIUS = 0.02, 0.04
MAX_SPEED, MAX_TURN = 0.02, 0.5
RAY_RANGE, HALF_VIEW_ANGLE = 0.35, math.pi / 3
NEED_THRESHOLD_STEPS, NEED_PENALTY = 50, 0.02
MAX_CONTACTS = 6  # the maximum number of disjoint discs that can touch a disc of equal radius

MAX_PIECES, MAX_SPECIES, MAX_RAYS = 100_000, 1000, 360
MIN_WORLD_SIZE, MAX_WORLD_SIZE, MAX_EXCLUDED_FRACTION = 0.2, 1000.0, 0.95
_EDGE_COS, _EDGE_SIN = math.cos(HALF_VIEW_ANGLE), math.sin(HALF_VIEW_ANGLE)


class Config(NamedTuple):
    torus: Torus
    seats: int
    rays: int
    shared_reward: bool
    piece_types: Array  # [piece]: the seats, then food, water and obstacles
    species: Array  # [piece]; predators have the last index, and pieces without a seat NO_INDEX
    ray_buffer: Array  # scratch: each ray's distance, and the channel of the disc that it hits
    species_totals: Array  # scratch [species, component]; the last column is the seat count


@rule
def _spawn_piece(config: Config, world: Record, pieces: Array, index: int) -> None:
    torus.spawn_disc(config.torus, pieces, index, world)
    pieces[index].taker = NO_INDEX


@rule
def reset(config: Config, world: Record, pieces: Array) -> None:
    torus.rebuild_buckets(config.torus, pieces, 0)
    for index in range(len(pieces) - 1, -1, -1):  # obstacles first, while free area is largest
        _spawn_piece(config, world, pieces, index)
        pieces[index].gap = pieces[index].ties = 0
    for seat in range(config.seats):
        animal, heading = pieces[seat], 2 * math.pi * uniform(world)
        animal.facing_x, animal.facing_y = math.cos(heading), math.sin(heading)
        animal.hunger = animal.thirst = 0
        animal.food = animal.water = animal.collisions = animal.catches = 0
        animal.move_x = animal.move_y = 0.0
        animal.collided = animal.may_eat = False


@rule
def _decode_action(animal: Record, action: Array) -> None:
    turn = MAX_TURN * min(max(float(action[TURN]), -1.0), 1.0)
    cos, sin, x, y = math.cos(turn), math.sin(turn), animal.facing_x, animal.facing_y
    animal.facing_x, animal.facing_y = x * cos - y * sin, x * sin + y * cos
    speed = MAX_SPEED / 2 * (min(max(float(action[SPEED]), -1.0), 1.0) + 1)
    animal.move_x, animal.move_y = speed * animal.facing_x, speed * animal.facing_y


@rule
def _detect_collision(config: Config, pieces: Array, seat: int) -> None:
    """Set `collided` and `may_eat` of `seat` for its intended displacement.

    Predators and animals do not block each other, since they could otherwise never touch.
    """
    animal = pieces[seat]
    radius = RADIUS + OBSTACLE_RADIUS
    is_blocked = touches_item = False
    x, y = animal.x + animal.move_x, animal.y + animal.move_y
    for index in range(torus.find_discs(config.torus, pieces, x, y, radius, radius)):
        result = config.torus.results[index]
        other, piece_type = pieces[result.disc], config.piece_types[result.disc]
        overlaps_current = is_within(result.dx, result.dy, 2 * RADIUS)
        overlaps_intended = is_within(
            result.dx + other.move_x, result.dy + other.move_y, 2 * RADIUS
        )
        is_blocked |= (
            (piece_type == config.piece_types[seat])
            & (result.disc != seat)
            & (overlaps_current | overlaps_intended)
        )
        is_blocked |= (piece_type == OBSTACLE) & is_within(result.dx, result.dy, radius)
        touches_item |= (piece_type <= WATER) & overlaps_current
    animal.collided = is_blocked
    animal.may_eat = touches_item | is_blocked | (config.piece_types[seat] == PREDATOR)


@rule
def _claim_targets(config: Config, world: Record, pieces: Array, seat: int) -> None:
    """Set `taker` to `seat` on each edible piece that it touches, unless another seat is nearer."""
    animal, is_predator = pieces[seat], config.piece_types[seat] == PREDATOR
    radius = 2 * RADIUS
    for index in range(torus.find_discs(config.torus, pieces, animal.x, animal.y, radius, radius)):
        result = config.torus.results[index]
        target, piece_type = pieces[result.disc], config.piece_types[result.disc]
        is_edible = piece_type == ANIMAL if is_predator else piece_type <= WATER
        if is_edible & is_within(result.dx, result.dy, radius):
            squared_distance = result.dx**2 + result.dy**2
            if target.taker == NO_INDEX or squared_distance < target.gap:
                target.taker, target.gap, target.ties = seat, squared_distance, 1
            elif squared_distance == target.gap:  # break ties uniformly, whatever the seat order
                target.ties += 1
                if below(world, target.ties) == 0:
                    target.taker = seat


@rule
def _consume_target(config: Config, pieces: Array, target_index: int, rewards: Array) -> None:
    seat = pieces[target_index].taker
    eater = pieces[seat]
    if config.piece_types[target_index] == FOOD:
        rewards[seat, FOOD] += 1
        eater.food += 1
        eater.hunger = 0
    elif config.piece_types[target_index] == WATER:
        rewards[seat, WATER] += 1
        eater.water += 1
        eater.thirst = 0
    else:
        rewards[seat, PREDATION] += 1
        rewards[target_index, PREDATION] -= 1
        eater.catches += 1
        pieces[target_index].catches += 1
        eater.hunger = 0


@rule
def _average_species_rewards(config: Config, rewards: Array) -> None:
    species_totals, component_count = config.species_totals, rewards.shape[1]
    species_totals[:] = 0.0
    for seat in range(config.seats):
        species_totals[config.species[seat], component_count] += 1
        for component in range(component_count):
            species_totals[config.species[seat], component] += rewards[seat, component]
    for seat in range(config.seats):
        totals = species_totals[config.species[seat]]
        for component in range(component_count):
            rewards[seat, component] = totals[component] / totals[component_count]


@rule
def step(config: Config, world: Record, pieces: Array, actions: Array, rewards: Array) -> bool:
    torus.rebuild_buckets(config.torus, pieces, len(pieces))
    for seat in range(config.seats):
        _decode_action(pieces[seat], actions[seat])
    for seat in range(config.seats):
        _detect_collision(config, pieces, seat)
    for seat in range(config.seats):
        animal = pieces[seat]
        if animal.collided:
            animal.facing_x, animal.facing_y = -animal.facing_x, -animal.facing_y
            animal.collisions += 1
            rewards[seat, COLLISION] -= 1
        else:
            torus.move_disc(config.torus, pieces, seat, animal.move_x, animal.move_y)
        animal.hunger += 1
        animal.thirst += config.piece_types[seat] != PREDATOR
    for seat in range(config.seats):
        if pieces[seat].may_eat:
            _claim_targets(config, world, pieces, seat)
    for index in range(len(pieces)):
        if pieces[index].taker != NO_INDEX:
            _consume_target(config, pieces, index, rewards)
            torus.remove_disc(config.torus, index)
            _spawn_piece(config, world, pieces, index)
    for seat in range(config.seats):
        unmet_need_count = int(pieces[seat].hunger > NEED_THRESHOLD_STEPS) + int(
            pieces[seat].thirst > NEED_THRESHOLD_STEPS
        )
        rewards[seat, HUNGER] -= NEED_PENALTY * unmet_need_count
    if config.shared_reward:
        _average_species_rewards(config, rewards)
    return False


@rule
def _compute_view_extent(forward: float, lateral: float) -> tuple[float, float]:
    """Return the centre and half-width, on one axis, of the bounding box of visible centres."""
    edge_midpoint, edge_offset = forward * _EDGE_COS, abs(lateral) * _EDGE_SIN
    low = -1.0 if -forward > _EDGE_COS else min(edge_midpoint - edge_offset, 0.0)
    high = 1.0 if forward > _EDGE_COS else max(edge_midpoint + edge_offset, 0.0)
    return RAY_RANGE * (low + high) / 2, RAY_RANGE * (high - low) / 2 + OBSTACLE_RADIUS


@rule
def _cast_seat_rays(config: Config, pieces: Array, seat: int) -> None:
    """Write the distance and the hit channel of each ray of `seat` to `config.ray_buffer`."""
    animal, ray_buffer = pieces[seat], config.ray_buffer
    cos, sin = animal.facing_x, animal.facing_y
    (x, half_width), (y, half_height) = (
        _compute_view_extent(cos, sin),
        _compute_view_extent(sin, cos),
    )
    for ray in range(ray_buffer.shape[1]):
        ray_buffer[DISTANCE, ray] = RAY_RANGE
    results = config.torus.results
    visible_count = 0
    result_count = torus.find_discs(
        config.torus, pieces, animal.x + x, animal.y + y, half_width, half_height
    )
    # Rotate into the animal's frame, and keep the discs that a ray can hit.
    for index in range(result_count):
        disc, dx, dy = results[index].disc, results[index].dx + x, results[index].dy + y
        forward, lateral, radius = (
            dx * cos + dy * sin,
            dy * cos - dx * sin,
            config.torus.radii[disc],
        )
        visible = results[np.uint64(visible_count)]
        visible.disc, visible.dx, visible.dy = disc, forward, lateral
        in_wedge = abs(lateral) * _EDGE_COS - forward * _EDGE_SIN <= radius
        visible_count += in_wedge & is_within(dx, dy, RAY_RANGE + radius) & (disc != seat)
    for index in range(visible_count):
        disc, forward, lateral = results[index].disc, results[index].dx, results[index].dy
        piece_type, radius = config.piece_types[disc], config.torus.radii[disc]
        is_other_species = (piece_type == ANIMAL) & (config.species[disc] != config.species[seat])
        torus.cast_rays(
            ray_buffer, forward, lateral, radius, OTHER_SPECIES if is_other_species else piece_type
        )


@rule
def observe(config: Config, world: Record, pieces: Array, observations: Array) -> None:
    torus.rebuild_buckets(config.torus, pieces, len(pieces))
    for seat in range(config.seats):
        _cast_seat_rays(config, pieces, seat)
        observation = observations[seat]
        observation[:] = 0.0
        for ray in range(config.rays):  # a ray with no hit writes 0, to an arbitrary channel
            proximity = np.float32(1) - config.ray_buffer[DISTANCE, ray] / np.float32(RAY_RANGE)
            observation[np.uint64(ray * CHANNELS + int(config.ray_buffer[CHANNEL, ray]))] = (
                proximity
            )
        observation[-2] = min(pieces[seat].hunger / NEED_THRESHOLD_STEPS, 1.0)
        observation[-1] = min(pieces[seat].thirst / NEED_THRESHOLD_STEPS, 1.0)


@rule
def describe(config: Config, world: Record, pieces: Array, seat: int) -> tuple[int, ...]:
    animal = pieces[seat]
    return animal.food, animal.water, animal.collisions, animal.catches


# Script parameters. The scripts are the task's reference, so a change needs a new id version.
OBSTACLE_CLEARANCE, ANIMAL_CLEARANCE = 0.08, 0.23  # distances at which avoidance starts
OBSTACLE_REPULSION, ANIMAL_REPULSION, BRAKING_GAIN, SEARCH_TURN = 35.0, 45.0, 0.07, 0.4


@rule
def steer(
    config: Config, script: int, seat: int, observation: Array, stream: Record, action: Array
) -> None:
    """Steer towards the nearest visible target and away from close discs, or else circle."""
    if script == RANDOM:
        action[SPEED], action[TURN] = 2 * uniform(stream) - 1, 2 * uniform(stream) - 1
        return
    max_proximity, turn, repulsion = 0.0, SEARCH_TURN, 0.0
    for ray in range(config.rays):
        channels, angle = observation[ray * CHANNELS :], config.ray_buffer[ANGLE, ray]
        target_proximity, animal_proximity = (
            max(channels[FOOD], channels[WATER]),
            max(channels[OWN_SPECIES], channels[PREDATOR]),
        )
        if script == HUNTER or config.piece_types[seat] == PREDATOR:
            target_proximity = channels[OTHER_SPECIES]
        else:
            animal_proximity = max(animal_proximity, channels[OTHER_SPECIES])
        if target_proximity > max_proximity:
            max_proximity, turn = target_proximity, angle / MAX_TURN
        ray_repulsion = OBSTACLE_REPULSION * max(
            OBSTACLE_CLEARANCE - RAY_RANGE * (1 - channels[OBSTACLE]), 0.0
        )
        ray_repulsion += ANIMAL_REPULSION * max(
            ANIMAL_CLEARANCE - RAY_RANGE * (1 - animal_proximity), 0.0
        )
        repulsion += ray_repulsion if angle <= 0 else -ray_repulsion
    action[SPEED] = max(1 - BRAKING_GAIN * abs(repulsion), -1.0)
    action[TURN] = min(max(turn + repulsion, -1.0), 1.0)


class Cellular(Task):
    """Animals observe along rays, then choose a speed and a turn, each from -1 to 1.

    An observation holds six channels for each ray from left to right (food, water, obstacle, own
    species, other species, predator), then hunger and thirst. A positive turn is to the right.

    Args:
        species: The number of animals of each species. Each animal is a seat.
        predators: The number of predators. Their seats follow the animals' seats.
        food: The number of food pieces.
        water: The number of water pools.
        obstacles: The number of obstacles.
        world_size: The side of the torus.
        rays: The number of rays across each seat's 120-degree field of view.
        reward: "local", or "species" for the mean over the seat's species.

    Attributes:
        angles: Each ray's angle from the heading, in radians.
    """

    rules = Rules(
        Config,
        reset,
        step,
        observe,
        actions=0,
        piece=(
            *((name, np.float64) for name in ("x", "y", "facing_x", "facing_y")),
            *((name, np.float64) for name in ("move_x", "move_y", "gap")),
            ("hunger", np.int64),  # steps since it last ate
            ("thirst", np.int64),
            *((name, np.int32) for name in ("food", "water", "collisions", "catches")),
            ("taker", np.int32),  # nearest eater in this step; `gap` is its squared distance
            ("ties", np.int8),
            ("collided", np.bool_),
            ("may_eat", np.bool_),  # if False, the search for targets is skipped
        ),
        rewards=("food", "water", "collision", "hunger", "predation"),
        info=("food", "water", "collisions", "catches"),
        describe=describe,
        steer=steer,
    )
    reward_bounds = (
        (0, MAX_CONTACTS),
        (0, MAX_CONTACTS),
        (-1, 0),
        (-2 * NEED_PENALTY, 0),
        (-1, MAX_CONTACTS),
    )
    scripts = ("forager", "hunter", "random")
    renderer = "coopenvs.render.cellular"
    has_text = False

    def __init__(
        self,
        *,
        species: tuple[int, ...] = (4, 4),
        predators: int = 0,
        food: int = 12,
        water: int = 12,
        obstacles: int = 6,
        world_size: float = 1.0,
        rays: int = 9,
        reward: str = "local",
    ) -> None:
        species_sizes = [
            checks.check_integer("species", count, 1, MAX_PIECES)
            for count in checks.check_sequence("species", species, 1, MAX_SPECIES)
        ]
        piece_counts = {
            "predators": predators,
            "food": food,
            "water": water,
            "obstacles": obstacles,
        }
        counts = [
            sum(species_sizes),
            *(checks.check_integer(*option, 0, MAX_PIECES) for option in piece_counts.items()),
        ]
        if counts[0] > MAX_PIECES:
            checks.raise_invalid_value(
                "species", species, f"at most {MAX_PIECES:,} animals in total"
            )
        piece_types = np.repeat(
            np.array([ANIMAL, PREDATOR, FOOD, WATER, OBSTACLE], np.int8), counts
        )
        radii = np.where(piece_types == OBSTACLE, OBSTACLE_RADIUS, RADIUS)
        size = checks.number("world_size", world_size, MIN_WORLD_SIZE, MAX_WORLD_SIZE)
        min_size = math.sqrt(torus.compute_excluded_area(radii) / MAX_EXCLUDED_FRACTION)
        if size < min_size:
            checks.raise_invalid_value(
                "world_size",
                world_size,
                f"{math.ceil(min_size * 100) / 100:g} or more, "
                f"or {len(piece_types):,} pieces are too crowded to place",
            )
        rays = checks.check_integer("rays", rays, 1, MAX_RAYS)
        self.angles = (
            np.linspace(-HALF_VIEW_ANGLE, HALF_VIEW_ANGLE, rays) if rays > 1 else np.zeros(1)
        )
        self.seats = tuple(f"animal_{index}" for index in range(counts[0]))
        self.seats += tuple(f"predator_{index}" for index in range(counts[1]))
        self.observation_space = spaces.Box(0, 1, (rays * CHANNELS + 2,), np.float32)
        self.config = Config(
            _create_torus(size, radii),
            len(self.seats),
            rays,
            checks.check_choice("reward", reward, ("local", "species")) == "species",
            piece_types,
            np.repeat(
                [*range(len(species_sizes) + 1), NO_INDEX],
                [*species_sizes, counts[1], sum(counts[2:])],
            ),
            torus.create_ray_buffer(self.angles),
            np.zeros((len(species_sizes) + 1, len(self.rules.rewards) + 1)),
        )

    @cached_property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (2,), np.float32)

    @property
    def pieces(self) -> int:
        return len(self.config.piece_types)

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(self.config.species[: len(self.seats)].tolist())

    def workspace(self) -> Config:
        config = self.config
        return config._replace(
            torus=_create_torus(config.torus.size, config.torus.radii),
            ray_buffer=config.ray_buffer.copy(),
            species_totals=config.species_totals.copy(),
        )

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return {
            **dict.fromkeys(("x", "y"), (0, self.config.torus.size)),
            **dict.fromkeys(("facing_x", "facing_y"), (-1, 1)),
            **dict.fromkeys(("move_x", "move_y"), (-MAX_SPEED, MAX_SPEED)),
            **dict.fromkeys(("hunger", "thirst", "collisions"), (0, rounds)),
            **dict.fromkeys(("food", "water", "catches"), (0, MAX_CONTACTS * rounds)),
            "gap": (0, (2 * RADIUS) ** 2),
            "taker": (NO_INDEX, len(self.seats) - 1),
            "ties": (0, len(self.seats)),
        }

    def reference(self, all_seats: bool) -> str:
        return "forager"

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        """Return the mean counts per seat and episode. A catch counts for predator and prey."""
        return {name: float(outcome.last[name].mean()) for name in self.rules.info}


def _create_torus(size: float, radii: Array) -> Torus:
    return torus.create_torus(size, radii, max_search_width=2 * (RAY_RANGE + OBSTACLE_RADIUS))
