"""A window that displays frames at a fixed rate and reads keyboard events."""

import logging
import os

import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import pygame

NO_DISPLAY_MESSAGE = "There is no display to open a window on"


def has_display() -> bool:
    """Return whether a display exists. An offscreen driver counts if SDL_VIDEODRIVER is set."""
    try:
        pygame.display.init()
    except pygame.error:
        return False
    is_offscreen = pygame.display.get_driver() in ("offscreen", "dummy")
    return not is_offscreen or "SDL_VIDEODRIVER" in os.environ


class Window:
    """Opens at the first frame. After `close` or Escape, `show` returns immediately."""

    def __init__(self, title: str, fps: float) -> None:
        self.title, self.fps = title, fps
        self.is_open = has_display()
        if not self.is_open:
            # Not an error: Gymnasium's and PettingZoo's checkers try every mode, on servers too.
            logging.getLogger(__name__).warning(
                '%s: render_mode="human" shows nothing, but "rgb_array" works', NO_DISPLAY_MESSAGE
            )
        self.held_keys: set[str] = set()
        self._window: pygame.Window | None = None
        self._clock = pygame.time.Clock()

    def display_frame(self, frame: np.ndarray) -> list[str]:
        """Display `frame`, and return the names of the keys pressed since the previous frame."""
        if not self.is_open:
            return []
        size = frame.shape[1], frame.shape[0]
        if self._window is None:
            self._window = pygame.Window(self.title, size)
        surface = pygame.image.frombuffer(frame.tobytes(), size, "RGB")
        self._window.get_surface().blit(surface, (0, 0))
        self._window.flip()
        self._clock.tick(self.fps)
        return self._poll_events()

    def _poll_events(self) -> list[str]:
        pressed_keys = []
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                pressed_keys.append(pygame.key.name(event.key))
                self.held_keys.add(pressed_keys[-1])
            elif event.type == pygame.KEYUP:
                self.held_keys.discard(pygame.key.name(event.key))
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE) or "escape" in pressed_keys:
                self.close()
        return pressed_keys

    def close(self) -> None:
        self.is_open = False
        if self._window is not None:
            self._window.destroy()
            self._window = None
