"""Discs on a square torus: neighbour search, non-overlapping placement and ray casting.

A disc is any record with `x` and `y`. Discs are indexed in a grid of buckets of a few dozen discs
each, so the cost of a search is independent of the world's size. A bucket is a linked list of
pages, usually one, and SIMD instructions test a page's 64 slots together.
"""

import math
from typing import NamedTuple

import numpy as np

from coopenvs.core.compiling import create_record_dtype, rule
from coopenvs.core.randomness import uniform
from coopenvs.core.task import Array, Record

NO_INDEX = -1
ANGLE, COSINE, SINE, DISTANCE, CHANNEL = range(5)  # rows of a ray buffer
_SIMD_WIDTH = 16  # the ray count is padded to a multiple of this
_DISCS_PER_BUCKET, _PAGE_SIZE = 36, 64
_ONE, _DE_BRUIJN = np.uint64(1), np.uint64(0x03F79D71B4CB0A89)
_BIT_INDICES = np.argsort((_DE_BRUIJN << np.arange(_PAGE_SIZE, dtype=np.uint64)) >> np.uint64(58))
_X, _Y = 0, 1
_PAGE_DTYPE = create_record_dtype(("slot_count", np.int64), ("previous", np.int64))
_NO_HIT = np.float32(np.inf)
_RESULT_DTYPE = create_record_dtype(("disc", np.uint32), ("dx", np.float64), ("dy", np.float64))


class Torus(NamedTuple):
    size: float
    buckets_per_side: int
    is_single_image: bool  # whether no search is wide enough to wrap and return a disc twice
    max_radius: float
    radii: Array  # [disc]
    # The remaining fields are scratch buffers.
    head_pages: Array  # [bucket]: its non-full page; the last entry is the first unused page
    pages: Array
    centres: Array  # float32[axis, slot]: NaN in an empty slot
    slot_discs: Array  # [slot]: a disc index
    disc_slots: Array  # [disc]
    results: Array  # the discs of the last search, and their offsets


def create_torus(size: float, radii: Array, max_search_width: float) -> Torus:
    """Return a torus with new scratch buffers.

    After `rebuild_buckets`, it has capacity for two more insertions of each disc.
    """
    buckets_per_side = max(round(math.sqrt(len(radii) / _DISCS_PER_BUCKET)), 1)
    image_count = (int(max_search_width / size) + 1) ** 2
    page_count = buckets_per_side * buckets_per_side + 3 * len(radii) // _PAGE_SIZE
    return Torus(
        size,
        buckets_per_side,
        image_count == 1,
        float(radii.max()),
        radii,
        np.zeros(buckets_per_side * buckets_per_side + 1, np.int64),
        np.zeros(page_count, _PAGE_DTYPE),
        np.zeros((2, page_count * _PAGE_SIZE), np.float32),
        np.zeros(page_count * _PAGE_SIZE, np.uint32),
        np.zeros(len(radii), np.uint32),
        np.zeros(len(radii) * image_count, _RESULT_DTYPE),
    )


def compute_excluded_area(radii: Array) -> float:
    """Return an upper bound on the area excluded to a disc's centre, placing largest first.

    While this is less than the world's area, `spawn_disc` terminates for any disc positions.
    """
    return max(math.pi * float(((radii[radii >= r] + r) ** 2).sum()) for r in np.unique(radii))


@rule
def wrap_coordinate(torus: Torus, coordinate: float) -> float:
    if coordinate < 0:
        coordinate += torus.size
    return coordinate - torus.size if coordinate >= torus.size else coordinate


@rule
def _add_page(torus: Torus, bucket: int, previous_page: int) -> None:
    page = torus.head_pages[bucket] = torus.head_pages[-1]
    torus.head_pages[-1] += 1
    torus.pages[page].slot_count, torus.pages[page].previous = 0, previous_page
    for slot in range(_PAGE_SIZE):
        torus.centres[_X, np.uint64(page * _PAGE_SIZE + slot)] = np.nan


@rule
def _insert_disc(torus: Torus, discs: Array, index: int) -> None:
    # Here and below, unsigned indices skip numba's check for negative indices.
    disc = discs[index]
    scale, last_index = torus.buckets_per_side / torus.size, torus.buckets_per_side - 1
    bucket = min(int(disc.y * scale), last_index) * torus.buckets_per_side + min(
        int(disc.x * scale), last_index
    )
    page = torus.head_pages[np.uint64(bucket)]
    header = torus.pages[np.uint64(page)]
    slot = np.uint64(page * _PAGE_SIZE + header.slot_count)
    torus.centres[_X, slot], torus.centres[_Y, slot] = disc.x, disc.y
    torus.slot_discs[slot], torus.disc_slots[index] = index, slot
    header.slot_count += 1
    if header.slot_count == _PAGE_SIZE:
        _add_page(torus, bucket, page)


@rule
def rebuild_buckets(torus: Torus, discs: Array, count: int) -> None:
    """Clear the buckets, and insert the first `count` discs."""
    torus.head_pages[-1] = 0
    for bucket in range(torus.buckets_per_side * torus.buckets_per_side):
        _add_page(torus, bucket, NO_INDEX)
    for index in range(count):
        _insert_disc(torus, discs, index)


@rule
def remove_disc(torus: Torus, index: int) -> None:
    """Remove the inserted disc `index` from its bucket."""
    torus.centres[_X, torus.disc_slots[index]] = np.nan


@rule
def move_disc(torus: Torus, discs: Array, index: int, dx: float, dy: float) -> None:
    disc = discs[index]
    remove_disc(torus, index)
    disc.x, disc.y = wrap_coordinate(torus, disc.x + dx), wrap_coordinate(torus, disc.y + dy)
    _insert_disc(torus, discs, index)


@rule
def _compute_bucket_range(torus: Torus, centre: float, max_distance: float) -> tuple[int, int]:
    """Return the range of bucket rows or columns to search. It may extend beyond the grid."""
    scale = torus.buckets_per_side / torus.size
    first, stop = (
        math.floor((centre - max_distance) * scale),
        math.floor((centre + max_distance) * scale) + 1,
    )
    return first, min(stop, first + torus.buckets_per_side) if torus.is_single_image else stop


@rule
def _wrap_bucket_index(torus: Torus, grid_index: int, coordinate: float) -> tuple[int, float]:
    """Return `grid_index` wrapped into the grid, and `coordinate` shifted by the same amount."""
    wrap_count = math.floor((grid_index + 0.5) * (1 / torus.buckets_per_side))
    return grid_index - wrap_count * torus.buckets_per_side, coordinate - wrap_count * torus.size


@rule
def _find_near_slots(
    torus: Torus, page: int, x: float, y: float, half_width: float, half_height: float
) -> np.uint64:
    """Return a bit mask of the slots of `page` in the box, with a float32 rounding margin."""
    size, margin = np.float32(torus.size), torus.size * 1e-6
    inverse_period = np.float32(torus.is_single_image / torus.size)
    near_mask = np.uint64(0)
    for bit_index in range(_PAGE_SIZE):
        slot = np.uint64(page * _PAGE_SIZE + bit_index)
        dx, dy = torus.centres[_X, slot] - np.float32(x), torus.centres[_Y, slot] - np.float32(y)
        is_inside = abs(dx - np.rint(dx * inverse_period) * size) < np.float32(half_width + margin)
        is_inside &= abs(dy - np.rint(dy * inverse_period) * size) < np.float32(
            half_height + margin
        )
        near_mask |= np.uint64(is_inside) << np.uint64(bit_index)
    return near_mask


@rule
def _wrap_offset(torus: Torus, offset: float) -> float:
    """Return the offset to a disc's nearest periodic image if `torus.is_single_image`.

    In that case each bucket is searched only once. Otherwise return `offset` unchanged.
    """
    return offset - np.rint(offset * (torus.is_single_image / torus.size)) * torus.size


@rule
def find_discs(
    torus: Torus, discs: Array, x: float, y: float, half_width: float, half_height: float
) -> int:
    """Write the discs centred in the box around (`x`, `y`) to `torus.results`; return the count."""
    left, right = _compute_bucket_range(torus, x, half_width)
    top, bottom = _compute_bucket_range(torus, y, half_height)
    count = 0
    for unwrapped_row in range(top, bottom):
        row, query_y = _wrap_bucket_index(torus, unwrapped_row, y)
        for unwrapped_column in range(left, right):
            column, query_x = _wrap_bucket_index(torus, unwrapped_column, x)
            page = torus.head_pages[np.uint64(row * torus.buckets_per_side + column)]
            while page != NO_INDEX:
                near_mask = _find_near_slots(torus, page, query_x, query_y, half_width, half_height)
                while near_mask:
                    remaining_mask = near_mask & (near_mask - _ONE)
                    # The index of the lowest set bit.
                    bit_index = _BIT_INDICES[
                        (near_mask - remaining_mask) * _DE_BRUIJN >> np.uint64(58)
                    ]
                    result = torus.results[np.uint64(count)]
                    result.disc = index = torus.slot_discs[np.uint64(page * _PAGE_SIZE + bit_index)]
                    result.dx = _wrap_offset(torus, discs[index].x - query_x)
                    result.dy = _wrap_offset(torus, discs[index].y - query_y)
                    near_mask = remaining_mask
                    count += 1
                page = torus.pages[np.uint64(page)].previous
    return count


@rule
def is_within(dx: float, dy: float, max_distance: float) -> bool:
    return dx * dx + dy * dy < max_distance * max_distance


@rule
def spawn_disc(torus: Torus, discs: Array, index: int, stream: Record) -> None:
    """Insert disc `index` at a random position with no overlap. See `compute_excluded_area`."""
    disc, radius = discs[index], torus.radii[index]
    max_distance = radius + torus.max_radius
    has_overlap = True
    while has_overlap:
        disc.x, disc.y = uniform(stream) * torus.size, uniform(stream) * torus.size
        has_overlap = False
        for result_index in range(
            find_discs(torus, discs, disc.x, disc.y, max_distance, max_distance)
        ):
            result = torus.results[result_index]
            has_overlap |= is_within(result.dx, result.dy, radius + torus.radii[result.disc])
    _insert_disc(torus, discs, index)


def create_ray_buffer(angles: Array) -> Array:
    """Return `float32[row, ray]` for rays from the origin. `DISTANCE` and `CHANNEL` are scratch."""
    ray_buffer = np.zeros((CHANNEL + 1, -(-len(angles) // _SIMD_WIDTH) * _SIMD_WIDTH), np.float32)
    ray_buffer[:DISTANCE, : len(angles)] = angles, np.cos(angles), np.sin(angles)
    return ray_buffer


@rule
def cast_rays(
    ray_buffer: Array, forward: float, lateral: float, radius: float, channel: int
) -> None:
    """Set the distance and `channel` of each ray that hits a disc first; 0 from inside the disc.

    The arrays are float32 and the loop has no branch, so that it compiles to vector instructions.
    """
    x, y, squared_radius = np.float32(forward), np.float32(lateral), np.float32(radius * radius)
    cosines, sines, distances, channels = (
        ray_buffer[COSINE],
        ray_buffer[SINE],
        ray_buffer[DISTANCE],
        ray_buffer[CHANNEL],
    )
    zero = np.float32(0)
    for ray in range(len(distances)):
        projection, perpendicular = (
            x * cosines[ray] + y * sines[ray],
            y * cosines[ray] - x * sines[ray],
        )
        discriminant = squared_radius - perpendicular * perpendicular
        half_chord = np.sqrt(abs(discriminant))
        hit_distance = projection - half_chord if projection > half_chord else zero
        hit_distance = (
            hit_distance if (discriminant >= zero) & (projection + half_chord >= zero) else _NO_HIT
        )
        old_distance, old_channel = distances[ray], channels[ray]
        # Arithmetic, since a select compiles to a masked store that stalls the next disc's load.
        channels[ray] = old_channel + np.float32(hit_distance < old_distance) * (
            np.float32(channel) - old_channel
        )
        distances[ray] = min(hit_distance, old_distance)
