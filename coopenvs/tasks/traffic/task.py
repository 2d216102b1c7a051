"""Traffic (Sterne 2002, chapter 6): independent cars learn right-of-way conventions."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.episodes import play_task
from coopenvs.core.outcome import Outcome
from coopenvs.core.randomness import below
from coopenvs.core.task import Array, Record, Rules, Task
from coopenvs.tasks import grid
from coopenvs.tasks.layouts import Layout
from coopenvs.tasks.traffic import city

WAIT, GO = 0, 1
STRAIGHT, TURN = 0, 1
RED, GREEN = 0, 1
ENVIRONMENT, PEERS = 0, 1
INTENT, LIGHT, LEFT, OPPOSITE, RIGHT = 16, 8, 4, 2, 1  # bits of an observation
NO_DECISION = 32
MIXED_INTENTS = 1 << STRAIGHT | 1 << TURN
COLLISION_PENALTY = 5.0
MAX_CARS = 100_000
CAR_BITS = 17  # a queue key is `arrival time << CAR_BITS | car index`
EMPTY_QUEUE = np.iinfo(np.int64).max
WARM_UP_STEPS, EVALUATION_STEPS, MIN_TRIP_RATIO = 200, 10_000, 0.95


class Config(NamedTuple):
    next_cells: Array  # [block, direction]
    routes: Array  # [goal, block]: a direction
    is_intersection: Array  # [block]
    blocks: Array  # indices of the free blocks
    light: bool
    head_keys: Array  # scratch [block, heading], EMPTY_QUEUE between steps
    crossing_intents: (
        Array  # scratch [block]: a bit for each intent of a crossing car, 0 between steps
    )


@rule
def update_direction(config: Config, car: Record) -> None:
    car.direction = config.routes[car.goal, car.block]
    car.intent = car.direction != car.heading


@rule
def _sample_goal(config: Config, world: Record, car: Record) -> None:
    goal = config.blocks[below(world, len(config.blocks) - 1)]
    car.goal = config.blocks[-1] if goal == car.block else goal


@rule
def update_observations(config: Config, cars: Array, time_step: int) -> None:
    """Find the head of each queue, and write each car's observation to its `sees` field."""
    head_keys = config.head_keys
    for car_index in range(len(cars)):
        car = cars[car_index]
        queue_key = car.arrived << CAR_BITS | car_index
        head_keys[car.block, car.heading] = min(head_keys[car.block, car.heading], queue_key)
    light = time_step % 2 if config.light else RED
    for car_index in range(len(cars)):
        car = cars[car_index]
        block, heading = car.block, car.heading
        is_head = head_keys[block, heading] == car.arrived << CAR_BITS | car_index
        observation = INTENT * int(car.intent) + LIGHT * light
        observation += LEFT * int(head_keys[block, (heading + 1) & 3] != EMPTY_QUEUE)
        observation += OPPOSITE * int(head_keys[block, (heading + 2) & 3] != EMPTY_QUEUE)
        observation += RIGHT * int(head_keys[block, (heading + 3) & 3] != EMPTY_QUEUE)
        car.sees = observation if is_head & config.is_intersection[block] else NO_DECISION
    for car_index in range(len(cars)):
        head_keys[cars[car_index].block, cars[car_index].heading] = EMPTY_QUEUE


@rule
def reset(config: Config, world: Record, cars: Array) -> None:
    world.collisions = world.moving = world.congestion = world.trips = 0
    for car_index in range(len(cars)):
        car = cars[car_index]
        car.block = config.blocks[below(world, len(config.blocks))]
        entry_direction = below(world, 4)
        while config.next_cells[car.block, entry_direction] == car.block:
            entry_direction = below(world, 4)
        car.heading = (entry_direction + 2) % 4
        car.arrived = 0
        car.collided = False
        _sample_goal(config, world, car)
        update_direction(config, car)
        world.congestion += config.is_intersection[car.block]
    update_observations(config, cars, 0)


@rule
def step(config: Config, world: Record, cars: Array, actions: Array, rewards: Array) -> bool:
    for car_index in range(len(cars)):
        car = cars[car_index]
        is_going = (car.sees != NO_DECISION) & (actions[car_index] == GO)
        config.crossing_intents[car.block] |= int(is_going) << int(car.intent)
    collisions = moving = congestion = trips = 0
    for car_index in range(len(cars)):
        car = cars[car_index]
        has_decision = car.sees != NO_DECISION
        is_going = has_decision & (actions[car_index] == GO)
        car.collided = is_going & (config.crossing_intents[car.block] == MIXED_INTENTS)
        rewards[car_index, ENVIRONMENT] = 2 * int(is_going) - int(has_decision)
        rewards[car_index, PEERS] -= COLLISION_PENALTY * car.collided
        collisions += int(car.collided)
        if is_going | (not config.is_intersection[car.block]):
            moving += 1
            car.block = config.next_cells[car.block, car.direction]
            car.heading = car.direction
            car.arrived = world.steps + 1
            if car.block == car.goal:
                trips += 1
                _sample_goal(config, world, car)
            update_direction(config, car)
        congestion += int(config.is_intersection[car.block])
    config.crossing_intents[:] = 0
    world.collisions, world.moving = collisions, moving
    world.congestion, world.trips = congestion, trips
    update_observations(config, cars, world.steps + 1)
    return False


@rule
def observe(config: Config, world: Record, cars: Array, seat: int) -> int:
    return cars[seat].sees


@rule
def describe(config: Config, world: Record, cars: Array, seat: int) -> tuple[int, ...]:
    return world.collisions, world.moving, world.congestion, world.trips


@cache
def _create_script_table(name: str) -> Array:
    observations = np.arange(NO_DECISION)
    is_alone = observations & (LEFT | OPPOSITE | RIGHT) == 0
    is_turning, is_green = observations & INTENT > 0, observations & LIGHT > 0
    go_by_script = {
        "protocol": is_alone | (is_turning != is_green),
        "always-go": 1.0,
        "random": 0.5,
    }
    go_probabilities = np.append(np.broadcast_to(go_by_script[name], observations.shape), 1.0)
    return np.column_stack([1 - go_probabilities, go_probabilities])


class Traffic(Task):
    """Cars cross a city, and at each intersection wait (0) or go (1).

    Args:
        size: The city's side, or (rows, cols).
        free_blocks: The number of road blocks. Defaults to 54 at size 9, and to the same ratio to
            the labyrinth's free blocks at other sizes.
        cars: The number of cars. Each car is a seat.
        light: Whether the light alternates. If False, it stays red.
        layout_seed: The seed of the generated city.
        layout: A custom city of `#` and `.`, in any format that `Maze` accepts.
        routes: `int[goal, block]`, the direction to take, instead of shortest paths. Blocks are
            numbered `row * cols + col`.

    Attributes:
        free: `bool[rows, cols]`.
    """

    rules = Rules(
        Config,
        reset,
        step,
        observe,
        actions=2,
        world=(
            ("collisions", np.int64),
            ("moving", np.int64),
            ("congestion", np.int64),
            ("trips", np.int64),
        ),
        piece=(
            ("arrived", np.int64),
            ("block", np.uint16),
            ("goal", np.uint16),
            ("heading", np.uint8),  # the last direction
            ("direction", np.uint8),  # the next direction
            ("intent", np.uint8),
            ("sees", np.uint8),
            ("collided", np.bool_),
        ),
        rewards=("environment", "peers"),
        info=("collisions", "moving", "congestion", "trips"),
        describe=describe,
    )
    reward_bounds = ((-1.0, 1.0), (-COLLISION_PENALTY, 0.0))
    scripts = ("protocol", "always-go", "random")
    renderer = "coopenvs.render.traffic"

    def __init__(
        self,
        *,
        size: int | tuple[int, int] = 9,
        free_blocks: int | None = None,
        cars: int = 120,
        light: bool = True,
        layout_seed: int = 0,
        layout: Layout | None = None,
        routes: ArrayLike | None = None,
    ) -> None:
        self.seats = tuple(
            f"car_{index}" for index in range(checks.check_integer("cars", cars, 1, MAX_CARS))
        )
        shape = checks.check_grid_shape("size", size, 1, city.MAX_SIDE)
        seed = checks.check_integer("layout_seed", layout_seed)
        self.free = (
            city.generate_roads(shape, free_blocks, seed)
            if layout is None
            else city.read_roads(layout)
        )
        next_cells = grid.compute_next_cells(self.free)
        self.config = Config(
            next_cells.astype(np.uint16),
            city.compute_shortest_routes(self.free)
            if routes is None
            else city.check_routes(routes, self.free),
            grid.is_unblocked(next_cells).sum(axis=1) >= 3,
            np.flatnonzero(self.free).astype(np.uint16),
            checks.check_bool("light", light),
            np.full(next_cells.shape, EMPTY_QUEUE),
            np.zeros(len(next_cells), np.uint8),
        )
        self.observation_space = spaces.Discrete(NO_DECISION + 1)
        self.legal = np.ones((NO_DECISION + 1, 2), np.int8)
        self.legal[NO_DECISION, WAIT] = 0

    def workspace(self) -> Config:
        return self.config._replace(
            head_keys=self.config.head_keys.copy(),
            crossing_intents=self.config.crossing_intents.copy(),
        )

    def script(self, name: str, seat: int) -> Array:
        return _create_script_table(name)

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return {
            **dict.fromkeys(self.rules.info, (0, len(self.seats))),
            **dict.fromkeys(("block", "goal"), (0, self.free.size - 1)),
            **dict.fromkeys(("heading", "direction"), (0, 3)),
            "arrived": (0, rounds),
            "intent": (0, 1),
            "sees": (0, NO_DECISION),
        }

    def reference(self, all_seats: bool) -> str:
        return "protocol"

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        return {name: outcome.per_step(name) for name in self.rules.info}

    def succeeds(self, players: Any, seed: int = 0) -> bool:
        """Return whether `players` never collide and complete 95% of the protocol's trips."""

        def evaluate_players(players: Any) -> Outcome:
            return play_task(
                self, players, 1, seed, WARM_UP_STEPS + EVALUATION_STEPS, warm_up=WARM_UP_STEPS
            )

        outcome = evaluate_players(players)
        if outcome.per_step("collisions") > 0:
            return False
        return outcome.per_step("trips") >= MIN_TRIP_RATIO * evaluate_players("protocol").per_step(
            "trips"
        )
