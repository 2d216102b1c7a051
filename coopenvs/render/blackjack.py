"""Renders Blackjack: both totals, omitting what the player cannot observe."""

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import BACKGROUND, BLUE, GREY, LIGHT_GREY, VERMILION, Canvas
from coopenvs.render.controls import Controls
from coopenvs.tasks.blackjack import HIT, STICK, TWENTY_ONE, Blackjack, compute_total

CONTROLS = Controls({"h": HIT, "s": STICK}, "H: hit    S: stick")


def _get_hand_values(task: Blackjack, world: Record) -> tuple[int | None, int]:
    """Return the dealer's visible value, or None, and the player's total."""
    dealer = int(world.dealer) or (int(world.shown) if task.config.textbook else None)
    return dealer, compute_total(task.config, int(world.points), bool(world.has_ace))


def text(task: Blackjack, world: Record, pieces: Array) -> str:
    dealer, player = _get_hand_values(task, world)
    suffix = " (bust)" if player > TWENTY_ONE else " (soft)" if player != world.points else ""
    return f"player {player}{suffix}    dealer {dealer or '?'}\n"


def draw(task: Blackjack, world: Record, pieces: Array, seat: int | None = None) -> Array:
    canvas = Canvas(10, 10)
    for y, name, colour, hand_value in zip(
        (2.7, 7.3), ("dealer", "player"), (GREY, BLUE), _get_hand_values(task, world)
    ):
        canvas.box(5, y, 8.6, 4.2, LIGHT_GREY)
        canvas.label(3, y, 0.7, name)
        canvas.box(6.6, y, 2.5, 3.4, VERMILION if (hand_value or 0) > TWENTY_ONE else colour)
        canvas.label(6.6, y, 1.4, str(hand_value or "?"), BACKGROUND)
    return canvas.frame(text(task, world, pieces).strip())
