"""Cellular's rules, tested with fixed scenes, a geometric reference and known returns."""

import math
from itertools import product

import numpy as np
import pettingzoo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coopenvs
from coopenvs.rollout import play
from coopenvs.tasks.cellular import task as cellular
from coopenvs.tasks.cellular.task import ANIMAL, FOOD, OBSTACLE, PREDATOR, WATER, Cellular

ENV_ID = "coopenvs/Cellular-v0"
RUN, STAND = (1, 0), (-1, 0)
EAST, WEST = 0, math.pi
CROWDED = {"species": (20, 15), "predators": 5, "food": 30, "water": 30, "obstacles": 35}


class Scene:
    """A world with each piece at the given (x, y) or (x, y, heading), in piece order."""

    def __init__(self, *positions, **options):
        options = {"species": (1,), "food": 0, "water": 0, "obstacles": 0} | options
        self.env = coopenvs.make_batch(ENV_ID, vector_reward=True, **options)
        self.env.reset(seed=0)
        self.task, self.pieces = self.env.task, self.env.batch.arrays.pieces[0]
        for piece, (x, y, *heading) in zip(self.pieces, positions):
            piece.x, piece.y = x, y
            piece.facing_x, piece.facing_y = math.cos(sum(heading)), math.sin(sum(heading))

    def step(self, *actions):
        self.observations, rewards, _, _, self.info = self.env.step(np.array(actions, np.float32))
        return dict(zip(self.env.reward_names, rewards.T.tolist()))

    def get_position(self, index):
        return self.pieces[index].x, self.pieces[index].y


def compute_gaps(task, pieces):
    """Return the distance between the edges of each pair of discs."""
    size, radii = task.config.torus.size, task.config.torus.radii
    offsets = [np.abs(pieces[axis][:, None] - pieces[axis]) for axis in "xy"]
    edge_distances = (
        np.hypot(*(np.minimum(offset, size - offset) for offset in offsets))
        - radii
        - radii[:, None]
    )
    np.fill_diagonal(edge_distances, np.inf)
    return edge_distances


def compute_reference_readings(task, pieces, seat, ray_count, radius_margin):
    """Intersect each ray with every periodic image of every disc, enlarged by `radius_margin`."""
    size, piece_types = task.config.torus.size, task.config.piece_types
    animal = pieces[seat]
    angles = np.radians(np.linspace(-60, 60, ray_count)) if ray_count > 1 else [0]
    readings = np.zeros((ray_count, 6))
    for other, piece in enumerate(pieces):
        if other == seat:
            continue
        channel = {FOOD: 0, WATER: 1, OBSTACLE: 2, ANIMAL: 4, PREDATOR: 5}[piece_types[other]]
        if piece_types[other] == ANIMAL and task.groups[other] == task.groups[seat]:
            channel = 3
        radius = (0.04 if channel == 2 else 0.02) + radius_margin
        for image_x, image_y in product(range(-2, 3), repeat=2):
            centre = complex(
                piece.x + image_x * size - animal.x, piece.y + image_y * size - animal.y
            )
            for ray, angle in enumerate(angles if abs(centre) < 0.4 else []):
                projection = (
                    centre / (complex(animal.facing_x, animal.facing_y) * np.exp(1j * angle))
                ).real
                discriminant = projection * projection - (abs(centre) ** 2 - radius**2)
                if discriminant >= 0 and projection + math.sqrt(discriminant) >= 0:
                    distance = max(projection - math.sqrt(discriminant), 0)
                    readings[ray, channel] = max(readings[ray, channel], 1 - distance / 0.35)
    return readings


def assert_readings_match_reference(task, pieces, observations, ray_count):
    for seat in range(len(observations)):
        readings = observations[seat, :-2].reshape(ray_count, 6)
        # A tangent ray may round either way, so compare with lower and upper bounds.
        lower_bound, upper_bound = (
            compute_reference_readings(task, pieces, seat, ray_count, margin)
            for margin in (-1e-6, 1e-6)
        )
        assert ((readings > 0).sum(axis=1) <= 1).all()
        assert (readings <= upper_bound + 1e-5).all()
        assert (readings.max(axis=1) >= lower_bound.max(axis=1) - 1e-5).all()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([0.2, 0.35, 0.6, 0.78, 1.0, 1.7, 2.4]),
    density=st.floats(0.05, 1),
    rays=st.sampled_from([1, 2, 9, 16, 21]),
)
def test_rays_match_geometric_reference(seed, size, density, rays):
    count = int(18 * density * size**2)
    piece_counts = {"food": 2 * count, "water": count, "obstacles": count}
    env = coopenvs.make_batch(
        ENV_ID, species=(2, 1), predators=1, world_size=size, rays=rays, **piece_counts
    )
    env.reset(seed=seed)
    for action in np.random.default_rng(seed).uniform(-1, 1, (5, 4, 2)):
        observations = env.step(action)[0]
    assert_readings_match_reference(env.task, env.batch.arrays.pieces[0], observations, rays)


def test_rays_match_reference_when_all_discs_share_one_bucket():
    positions = [(0.05 * col, 0.05 * row, col) for col, row in product(range(12), repeat=2)]
    scene = Scene(*positions, species=(70, 2), food=72, world_size=900)
    scene.step(*[STAND] * 72)
    assert_readings_match_reference(scene.task, scene.pieces, scene.observations, 9)
    assert scene.observations[:, :-2].any(axis=1).sum() > 50


def test_ray_wraps_at_corner_and_stops_at_nearest_disc():
    diagonal = 0.1 / math.sqrt(2)
    food, water = (diagonal - 0.05,) * 2, (2 * diagonal - 0.05,) * 2
    scene = Scene((0.95, 0.95, math.pi / 4), food, water, food=1, water=1)
    scene.step(STAND)
    expected = np.zeros(56)
    expected[4 * 6], expected[-2:] = 1 - 0.08 / 0.35, 1 / 50
    assert scene.observations[0] == pytest.approx(expected, abs=1e-6)


def test_clipped_action_turns_before_moving():
    scene = Scene((0.99, 0.5, EAST))
    scene.step((7, 3))
    assert scene.get_position(0) == pytest.approx(
        (0.02 * math.cos(0.5) - 0.01, 0.5 + 0.02 * math.sin(0.5))
    )
    scene = Scene((0.5, 0.5, EAST))
    scene.step((0, -0.4))
    assert scene.get_position(0) == pytest.approx(
        (0.5 + 0.01 * math.cos(0.2), 0.5 - 0.01 * math.sin(0.2))
    )


@pytest.mark.parametrize(
    ("second", "collisions"),
    [
        ((0.06, 0.5, WEST), [-1, -1]),  # head-on across the edge: only the targets overlap
        ((0.04, 0.5, EAST), [-1, 0]),  # into the position that the other is leaving
        ((0.075, 0.5, WEST), [0, 0]),
    ],
)
def test_animals_block_each_other(second, collisions):
    scene = Scene((0.99, 0.5, EAST), second, species=(1, 1))
    assert scene.step(RUN, RUN)["collision"] == collisions
    assert scene.get_position(0) == pytest.approx((0.99 if collisions[0] else 0.01, 0.5))
    assert scene.pieces[0].facing_x == (-1 if collisions[0] else 1)
    assert (-scene.info["collisions"]).tolist() == collisions


def test_obstacle_collision_reverses_heading():
    scene = Scene((0.5, 0.5, EAST), (0.59, 0.5), obstacles=1)
    assert [scene.step(RUN)["collision"][0] for _ in range(3)] == [0, -1, 0]
    assert scene.get_position(0) == pytest.approx((0.5, 0.5))


def test_nearest_animal_eats_and_food_respawns():
    scene = Scene((0.465, 0.5), (0.53, 0.5), (0.5, 0.5), species=(2,), food=1)
    assert scene.step(STAND, STAND)["food"] == [0, 1]
    assert scene.get_position(2) != (0.5, 0.5)
    assert scene.observations[:, -2:].ravel() == pytest.approx([0.02, 0.02, 0, 0.02])


def test_distance_tie_is_broken_uniformly():
    env = coopenvs.make_batch(ENV_ID, 400, species=(2,), food=1, water=0, obstacles=0)
    env.reset(seed=0)
    pieces = env.batch.arrays.pieces
    pieces["x"], pieces["y"] = (0.5 - 1 / 32, 0.5 + 1 / 32, 0.5), 0.5
    rewards = env.step(np.tile(STAND, (800, 1)))[1].reshape(400, 2)
    assert (rewards.sum(axis=1) == 1).all()
    assert rewards[:, 0].mean() == pytest.approx(0.5, abs=0.1)


def test_need_penalty_applies_after_50_steps_until_need_is_met():
    scene = Scene((0.5, 0.5, EAST), (0.55, 0.5), water=1)
    penalties = [scene.step(STAND)["hunger"][0] for _ in range(52)]
    assert penalties == pytest.approx([0] * 50 + [-0.04] * 2)
    rewards = scene.step(RUN)
    assert rewards["water"] + rewards["hunger"] == pytest.approx([1, -0.02])


def test_predator_catches_animals_and_ignores_food():
    scene = Scene((0.55, 0.5), (0.5, 0.5, EAST), (0.5, 0.51), predators=1, food=1)
    rewards = scene.step(STAND, RUN)
    assert rewards["predation"] == [-1, 1]
    assert rewards["food"] == rewards["collision"] == [0, 0]
    assert scene.get_position(0) != (0.55, 0.5)
    assert scene.get_position(2) == (0.5, 0.51)
    assert scene.observations[1, -2:].tolist() == [0, 0]


def test_species_reward_is_mean_of_local_rewards():
    options = {"species": (3, 2), "predators": 2, "vector_reward": True}
    local, shared = (
        coopenvs.make_batch(ENV_ID, reward=reward_mode, **options)
        for reward_mode in ("local", "species")
    )
    local.reset(seed=1)
    shared.reset(seed=1)
    reward_magnitudes = np.zeros(5)
    for action in np.random.default_rng(0).uniform(-1, 1, (400, 7, 2)):
        local_rewards = local.step(action)[1]
        means = [group.mean(axis=0) for group in np.split(local_rewards, [3, 5])]
        assert shared.step(action)[1] == pytest.approx(np.repeat(means, [3, 2, 2], axis=0))
        reward_magnitudes += np.abs(local_rewards).sum(axis=0)
    assert reward_magnitudes.all()


def test_crowded_world_has_no_forbidden_overlaps():
    env = coopenvs.make_batch(ENV_ID, vector_reward=True, **CROWDED)
    env.reset(seed=0)
    piece_types, pieces = env.task.config.piece_types, env.batch.arrays.pieces[0]
    assert compute_gaps(env.task, pieces).min() >= 0
    must_be_disjoint = (piece_types[:, None] == OBSTACLE) | (piece_types[:, None] == piece_types)
    low, high = np.array(env.task.reward_bounds, np.float32).T
    for action in np.random.default_rng(0).uniform(-1, 2, (300, 40, 2)):
        observations, rewards, *_ = env.step(action)
        assert compute_gaps(env.task, pieces)[must_be_disjoint].min() > -1e-12
        assert env.observation_space.contains(observations)
        assert ((low <= rewards) & (rewards <= high)).all()


def test_permuting_seats_permutes_results():
    rng = np.random.default_rng(0)
    first, second = (coopenvs.make_batch(ENV_ID, vector_reward=True, **CROWDED) for _ in range(2))
    first.reset(seed=0)
    second.reset(seed=0)
    first_arrays, second_arrays = first.batch.arrays, second.batch.arrays
    for action in rng.uniform(-1, 1, (100, 40, 2)):
        order = np.concatenate(
            [rng.permutation(group) for group in np.split(np.arange(40), [20, 35])]
        )
        second_arrays.worlds[:], second_arrays.pieces[:] = first_arrays.worlds, first_arrays.pieces
        second_arrays.pieces[0, :40] = first_arrays.pieces[0, order]
        observations, rewards, *_ = first.step(action)
        permuted_observations, permuted_rewards, *_ = second.step(action[order])
        assert np.array_equal(permuted_rewards, rewards[order])
        # Caught animals sample their new positions in seat order.
        if not rewards[:, cellular.PREDATION].any():
            assert np.array_equal(permuted_observations, observations[order])


def test_baseline_returns_match_known_values():
    assert play(ENV_ID, "random", episodes=40, seed=0).returns.mean() == pytest.approx(-10, abs=1.5)
    stationary = play(ENV_ID, lambda _: np.array(STAND), seed=0)
    assert stationary.returns == pytest.approx(np.full((1, 8), -2 * 450 * 0.02))
    foraging = play(ENV_ID, "forager", episodes=40, seed=0)
    assert foraging.returns.mean() > 60
    assert np.ptp(foraging.returns.mean(axis=0)) < 8
    assert Cellular().metrics(foraging)["collisions"] < 4


def test_forager_script_hunts_in_predator_seat():
    def compute_mean_catches(script):
        outcome = play(ENV_ID, {"predator_0": script}, episodes=20, seed=0, predators=1)
        return outcome.last["catches"][:, -1].mean()

    assert (
        compute_mean_catches("forager")
        == compute_mean_catches("hunter")
        > 2 * compute_mean_catches("random")
    )


@pytest.mark.parametrize("action", [[np.nan, 0], [0, np.inf], [0.0], [0.0] * 3, [[0.0, 0.0]], "go"])
def test_invalid_action_leaves_state_unchanged(action):
    env = pettingzoo.make("parallel", ENV_ID)
    env.reset(seed=0)
    before = env.state()
    with pytest.raises(ValueError, match="animal_3"):
        env.step({name: np.ones(2) for name in env.agents} | {"animal_3": action})
    assert np.array_equal(env.state(), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("species", ()),
        ("species", (4, 0)),
        ("species", (100_000, 1)),
        ("food", -1),
        ("obstacles", 10**9),
        ("rays", 0),
        ("world_size", math.nan),
        ("reward", "team"),
    ],
)
def test_invalid_option_error_names_option(name, value):
    with pytest.raises(ValueError, match=name):
        Cellular(**{name: value})


def test_overcrowding_error_suggests_valid_world_size():
    with pytest.raises(ValueError, match=r"1\.69 or more.*too crowded"):
        Cellular(food=500)
    assert play(ENV_ID, "forager", seed=0, food=500, world_size=1.69).last["food"].min() > 100
