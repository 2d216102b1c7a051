"""The shared frame style: a board and a caption, in Okabe and Ito's colour-blind-safe palette."""

import math
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Array = np.ndarray
Colour = tuple[int, ...]
Point = Sequence[float]

BACKGROUND, LIGHT_GREY, GREY, DARK_GREY = (
    (252, 252, 250),
    (226, 228, 231),
    (134, 140, 150),
    (45, 50, 60),
)
BLUE, SKY, GREEN, YELLOW = (0, 114, 178), (86, 180, 233), (0, 158, 115), (240, 228, 66)
ORANGE, VERMILION, PURPLE = (230, 159, 0), (213, 94, 0), (204, 121, 167)
SEAT_COLOURS = (BLUE, ORANGE)
PALETTE = (LIGHT_GREY, GREY, DARK_GREY, BLUE, SKY, GREEN, YELLOW, ORANGE, VERMILION, PURPLE)

BOARD_SIZE, CAPTION_HEIGHT = 480, 32  # pixels
_SUPERSAMPLING = 2  # Pillow does not antialias, so shapes are drawn larger and downsampled
_CAPTION_FONT_SIZE = 15


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 1))


def tint_colour(colour: Colour, strength: float) -> Colour:
    """Return `colour` blended with the background; `strength=1` leaves it unchanged."""
    return tuple(
        round(background + (channel - background) * strength)
        for channel, background in zip(colour, BACKGROUND)
    )


def add_caption(frame: Array, caption: str) -> Array:
    """Return `frame` with `caption` on a strip below it."""
    width = frame.shape[1]
    strip = Image.new("RGB", (width, CAPTION_HEIGHT), DARK_GREY)
    text_width = _load_font(_CAPTION_FONT_SIZE).getlength(caption)
    size = min(_CAPTION_FONT_SIZE, int(_CAPTION_FONT_SIZE * 0.96 * width / (text_width + 1)))
    ImageDraw.Draw(strip).text(
        (width / 2, CAPTION_HEIGHT / 2), caption, BACKGROUND, _load_font(size), "mm"
    )
    return np.concatenate([frame, np.asarray(strip)])


class Canvas:
    """A board of `width` by `height` in the task's units, with y increasing downwards."""

    def __init__(self, width: float, height: float) -> None:
        side = BOARD_SIZE * _SUPERSAMPLING
        self._scale = side / max(width, height)
        self._left, self._top = (side - width * self._scale) / 2, (side - height * self._scale) / 2
        self._image = Image.new("RGB", (side, side), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)

    def _to_pixels(self, x: float, y: float) -> tuple[float, float]:
        return self._left + x * self._scale, self._top + y * self._scale

    def _compute_bounding_box(
        self, x: float, y: float, half_width: float, half_height: float
    ) -> tuple[float, ...]:
        min_extent = _SUPERSAMPLING / self._scale  # keeps shapes visible in a large world
        half_width, half_height = max(half_width, min_extent), max(half_height, min_extent)
        return *self._to_pixels(x - half_width, y - half_height), *self._to_pixels(
            x + half_width, y + half_height
        )

    def cells(self, colours: Array) -> None:
        """Fill the board with `colours[row, col, :]`."""
        rows, cols, _ = colours.shape
        size = max(round(cols * self._scale), 1), max(round(rows * self._scale), 1)
        tiles = Image.fromarray(colours.astype(np.uint8)).resize(size, Image.Resampling.BOX)
        self._image.paste(tiles, (round(self._left), round(self._top)))

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self._draw.ellipse(self._compute_bounding_box(x, y, radius, radius), colour)

    def ring(self, x: float, y: float, radius: float, colour: Colour) -> None:
        radius = max(radius, 6 * _SUPERSAMPLING / self._scale)
        self._draw.ellipse(
            self._compute_bounding_box(x, y, radius, radius), None, colour, 2 * _SUPERSAMPLING
        )

    def box(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        """Draw a rounded rectangle centred on (`x`, `y`)."""
        corner_radius = int(0.12 * min(width, height) * self._scale)
        self._draw.rounded_rectangle(
            self._compute_bounding_box(x, y, width / 2, height / 2), corner_radius, colour
        )

    def line(self, start: Point, end: Point, colour: Colour, px: int = 1) -> None:
        self._draw.line(
            [self._to_pixels(*start), self._to_pixels(*end)], colour, px * _SUPERSAMPLING
        )

    def hairlines(self, lines: Iterable[tuple[Point, Point, Colour]]) -> None:
        """Fill the board with (start, end, colour) lines, not antialiased to keep GIFs small."""
        layer = Image.new("RGB", (BOARD_SIZE, BOARD_SIZE), BACKGROUND)
        draw = ImageDraw.Draw(layer)
        for start, end, colour in lines:
            draw.line(
                [
                    coordinate / _SUPERSAMPLING
                    for coordinate in (*self._to_pixels(*start), *self._to_pixels(*end))
                ],
                colour,
            )
        self._image.paste(layer.resize(self._image.size, Image.Resampling.NEAREST))

    def cross(self, x: float, y: float, radius: float, colour: Colour) -> None:
        for y_offset in (-radius, radius):
            self.line((x - radius, y - y_offset), (x + radius, y + y_offset), colour, px=4)

    def arrow(self, x: float, y: float, radius: float, towards: Point, colour: Colour) -> None:
        """Draw an arrowhead centred on (`x`, `y`), pointing along the vector `towards`."""
        heading = math.atan2(towards[1], towards[0])
        angles = heading, heading + 2.45, heading - 2.45
        corners = [
            self._to_pixels(x + radius * math.cos(angle), y + radius * math.sin(angle))
            for angle in angles
        ]
        self._draw.polygon(corners, colour)

    def label(self, x: float, y: float, size: float, text: str, colour: Colour = DARK_GREY) -> None:
        """Draw `text` centred on (`x`, `y`), unless it would be too small to read."""
        height = round(size * self._scale)
        if height >= 5 * _SUPERSAMPLING:
            self._draw.text(self._to_pixels(x, y), text, colour, _load_font(height), "mm")

    def frame(self, caption: str) -> Array:
        return add_caption(np.asarray(self._image.reduce(_SUPERSAMPLING)), caption)


def create_chequered_canvas(rows: int, cols: int) -> Canvas:
    canvas = Canvas(cols, rows)
    canvas.cells(
        np.array([tint_colour(LIGHT_GREY, 0.3), LIGHT_GREY])[
            np.indices((rows, cols)).sum(axis=0) % 2
        ]
    )
    return canvas


def get_cell_centre(cell: int | np.integer, cols: int) -> tuple[float, float]:
    """Return the (x, y) centre of the grid cell with flat index `cell`."""
    row, col = divmod(int(cell), cols)
    return col + 0.5, row + 0.5


def format_grid(characters: Array, caption: str) -> str:
    """Return the character grid `characters`, followed by `caption`."""
    return "\n".join([*map("".join, characters.tolist()), caption]) + "\n"
