from collections import defaultdict

import gymnasium
import numpy as np
import pettingzoo
import pytest

from coopenvs import exact
from coopenvs.rollout import play
from coopenvs.tasks.grid import EAST, NORTH, SOUTH, WEST
from coopenvs.tasks.traffic import task as traffic
from coopenvs.tasks.traffic.task import GO, NO_DECISION, WAIT, Traffic

ENV_ID = "coopenvs/Traffic-v0"
METRICS = ("collisions", "moving", "congestion", "trips")
CROSS = ["##.#", "....", "##.#"]
CENTRE, FAR_WEST = 6, 4
ADJACENT = {NORTH: 2, EAST: 7, SOUTH: 10, WEST: 5}


class Crossing:
    """A world with the given cars, each as (block, heading, goal)."""

    def __init__(self, *cars, **options):
        self.env = pettingzoo.make(
            "parallel", ENV_ID, layout=CROSS, cars=len(cars), vector_reward=True, **options
        )
        self.env.reset(seed=0)
        arrays = self.env.unwrapped.batch.arrays
        self.cars = arrays.pieces[0]
        for car, (block, heading, goal) in zip(self.cars, cars):
            car.block, car.heading, car.goal = block, heading, goal
            traffic.update_direction(arrays.config, car)
        traffic.update_observations(arrays.config, self.cars, 0)
        self.observations = self.cars["sees"].tolist()

    def step(self, *actions):
        observations, rewards, _, _, self.infos = self.env.step(dict(zip(self.env.agents, actions)))
        self.observations, self.blocks = list(observations.values()), self.cars["block"].tolist()
        return [tuple(reward) for reward in rewards.values()]


def test_straight_and_turning_cars_collide_and_advance():
    world = Crossing(
        (CENTRE, NORTH, ADJACENT[NORTH]), (CENTRE, EAST, ADJACENT[SOUTH]), (CENTRE, WEST, FAR_WEST)
    )
    assert world.step(GO, GO, WAIT) == [(1, -5), (1, -5), (-1, 0)]
    assert world.blocks == [ADJACENT[NORTH], ADJACENT[SOUTH], CENTRE]
    for info in world.infos.values():
        assert [info[name] for name in METRICS] == [2, 2, 1, 2]


@pytest.mark.parametrize("goals", [(NORTH, EAST), (WEST, SOUTH)], ids=["straight", "turning"])
def test_cars_with_same_intent_do_not_collide(goals):
    world = Crossing((CENTRE, NORTH, ADJACENT[goals[0]]), (CENTRE, EAST, ADJACENT[goals[1]]))
    assert world.step(GO, GO) == [(1, 0), (1, 0)]


@pytest.mark.parametrize(("heading", "bit"), [(EAST, 4), (SOUTH, 2), (WEST, 1)])
@pytest.mark.parametrize("light", [True, False])
def test_observation_encodes_intent_light_and_queues(heading, bit, light):
    world = Crossing((CENTRE, NORTH, FAR_WEST), (CENTRE, heading, FAR_WEST), light=light)
    assert world.observations[0] == 16 + bit
    for green in (1, 0):
        world.step(WAIT, WAIT)
        assert world.observations[0] == 16 + 8 * green * light + bit


def test_queue_orders_by_arrival_then_index_and_only_head_decides():
    goal = ADJACENT[EAST]
    world = Crossing((ADJACENT[WEST], EAST, goal), (CENTRE, EAST, goal), (CENTRE, EAST, goal))
    assert world.observations == [NO_DECISION, 0, NO_DECISION]
    assert world.step(WAIT, GO, GO) == [(0, 0), (1, 0), (0, 0)]
    assert world.blocks == [CENTRE, goal, CENTRE]
    assert world.observations == [NO_DECISION, NO_DECISION, 8]
    assert [info["action_mask"].tolist() for info in world.infos.values()] == [
        [0, 1],
        [0, 1],
        [1, 1],
    ]


@pytest.mark.parametrize("light", [True, False])
def test_protocol_never_collides(light):
    rng = np.random.default_rng(0)
    for seed in range(40):
        shape = rng.integers(3, 12, size=2)
        options = {"size": shape, "cars": int(rng.integers(2, 200)), "layout_seed": seed}
        options["free_blocks"] = int(shape.prod()) if seed % 4 == 0 else None
        outcome = play(ENV_ID, "protocol", seed=seed, max_cycles=300, light=light, **options)
        assert outcome.per_step("collisions") == 0


def test_transitions_match_reference_queue_implementation():
    env = pettingzoo.make("parallel", ENV_ID, size=(7, 11), cars=60)
    observations, _ = env.reset(seed=0)
    city, cars = env.unwrapped.task.config, env.unwrapped.batch.arrays.pieces[0]
    queues = defaultdict(list)
    rng = np.random.default_rng(0)
    movers = range(60)
    for time_step in range(200):
        blocks, headings, goals = (cars[name].tolist() for name in ("block", "heading", "goal"))
        for car in movers:
            if city.is_intersection[blocks[car]]:
                queues[blocks[car], headings[car]].append(car)
        directions = city.routes[goals, blocks]
        turns = directions != headings
        actions = rng.integers(2, size=60)
        heads = [queue[0] for queue in queues.values() if queue]
        expected = [NO_DECISION] * 60
        for car in heads:
            occupied_queues = [
                bool(queues[blocks[car], (headings[car] + rotation) % 4]) for rotation in (1, 2, 3)
            ]
            expected[car] = np.dot([turns[car], time_step % 2, *occupied_queues], [16, 8, 4, 2, 1])
        assert list(observations.values()) == expected

        going = [queues[blocks[car], headings[car]].pop(0) for car in heads if actions[car] == GO]
        intents = {(blocks[car], turns[car]) for car in going}
        collided = [car for car in going if (blocks[car], not turns[car]) in intents]
        movers = [car for car in range(60) if car in going or not city.is_intersection[blocks[car]]]
        for car in movers:
            blocks[car] += (-11, 1, 11, -1)[directions[car]]
        observations, rewards, _, _, infos = env.step(dict(zip(env.agents, actions)))
        expected_rewards = [
            2 * (car in going) - (car in heads) - 5 * (car in collided) for car in range(60)
        ]
        assert (cars["block"].tolist(), list(rewards.values())) == (blocks, expected_rewards)
        assert (cars["goal"] != cars["block"]).all()
        assert [infos["car_0"][name] for name in METRICS] == [
            len(collided),
            len(movers),
            city.is_intersection[blocks].sum(),
            np.equal(blocks, goals).sum(),
        ]


def test_always_go_has_most_trips_and_protocol_has_highest_return():
    random_outcome, protocol_outcome, always_go_outcome = (
        play(ENV_ID, name, seed=0) for name in ("random", "protocol", "always-go")
    )
    assert (
        random_outcome.per_step("trips")
        < protocol_outcome.per_step("trips")
        < always_go_outcome.per_step("trips")
    )
    assert (
        always_go_outcome.returns.sum()
        < random_outcome.returns.sum()
        < 0
        < protocol_outcome.returns.sum()
    )


@pytest.mark.parametrize(
    ("player", "expected"),
    [
        ("protocol", True),
        ("always-go", False),
        (
            lambda observation: int(
                observation & 7 == 0 or observation >> 4 & 1 == observation >> 3 & 1
            ),
            True,
        ),
        (lambda observation: int(observation == NO_DECISION), False),
    ],
    ids=["protocol", "always-go", "colours swapped", "gridlock"],
)
def test_success_requires_no_collisions_and_enough_trips(player, expected):
    if callable(player):
        table = [player(observation) for observation in range(33)]
        player.action_table = lambda: np.array(table)
    assert Traffic().succeeds(player) is expected


def test_generated_city_has_expected_blocks_and_intersections():
    for seed in range(20):
        city = Traffic(layout_seed=seed)
        road = np.pad(city.free, 1).astype(int)
        neighbour_counts = road[:-2, 1:-1] + road[2:, 1:-1] + road[1:-1, :-2] + road[1:-1, 2:]
        assert city.free.sum() == 54
        assert np.array_equal(
            city.config.is_intersection, (city.free & (neighbour_counts >= 3)).ravel()
        )


def test_routes_select_lowest_direction_on_shortest_path():
    routes = Traffic(layout=["...", "..."]).config.routes
    assert (routes[5, 0], routes[0, 5], routes[3, 2]) == (EAST, NORTH, SOUTH)


def test_routes_can_come_from_maze_solvers():
    cells = "".join(CROSS)
    routes = np.zeros((12, 12), int)
    for goal in [cell for cell in range(12) if cells[cell] == "."]:
        marked = cells[:goal] + "G" + cells[goal + 1 :]
        maze = gymnasium.make("coopenvs/Maze-v0", layout=[marked[:4], marked[4:8], marked[8:]])
        routes[goal] = exact.solve(maze).policy
    custom, shortest = (
        play(ENV_ID, seed=0, layout=CROSS, routes=table) for table in (routes, None)
    )
    assert custom.per_step("trips") == shortest.per_step("trips") > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free_blocks": 48}, "cannot be built with free_blocks=48.*49"),
        ({"free_blocks": 82}, "at most 81"),
        ({"size": 1}, "cannot be built"),
        ({"size": 102}, "size=102"),
        ({"cars": 0}, "cars=0"),
        ({"cars": 10**9}, "100,000"),
        ({"light": "no"}, "light='no'"),
        ({"layout": [".#."]}, "not connected"),
        ({"layout": [".#"]}, "at least 2"),
        ({"routes": [[0]]}, r"routes has shape \(1, 1\)"),
        ({"routes": np.zeros((81, 81), int)}, "never arrive"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(ENV_ID, **options)
