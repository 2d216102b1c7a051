"""Lets the user play one seat with the keyboard."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import cast

import gymnasium

from coopenvs.core.task import Array
from coopenvs.render.canvas import add_caption
from coopenvs.render.controls import Controls, create_numeric_controls
from coopenvs.render.recording import import_renderer
from coopenvs.render.window import Window
from coopenvs.views.single import SingleEnv


class KeyboardController:
    """Plays `env`, a built-in Gymnasium environment, in `window` until the window is closed.

    If a renderer defines `CONTROLS`, its `draw` also takes `seat=`, to highlight the user's seat.
    """

    def __init__(self, env: gymnasium.Env, window: Window) -> None:
        self.env, self.window = env, window
        self._view = cast(SingleEnv, env.unwrapped)
        task = self._view.task
        renderer = import_renderer(task)
        self._draw = renderer.draw
        if hasattr(renderer, "CONTROLS"):
            controls = renderer.CONTROLS
            self.controls: Controls = controls(task) if callable(controls) else controls
            self._draw = partial(renderer.draw, seat=self._view.seat)
        elif task.action_count:
            self.controls = create_numeric_controls(task.action_count)
        else:
            raise ValueError(f"{task.renderer} has no CONTROLS, which continuous actions require")
        self._pending_keys: list[str] = []

    def play_episodes(self, seed: int | None) -> Iterator[float]:
        """Yield the return of each episode when it ends."""
        # The first step may compile, so run it before the window opens.
        self.env.reset(seed=seed)
        self.env.step(self.env.action_space.sample())
        observation, _ = self.env.reset(seed=seed)
        episode_return = 0.0
        while (action := self._read_action(observation, episode_return)) is not None:
            observation, reward, terminated, truncated, _ = self.env.step(action)
            episode_return += float(reward)
            if terminated or truncated:
                yield episode_return
                self._wait_for_key({"space": None}, episode_return, "space: again")
                observation, _ = self.env.reset()
                episode_return = 0.0

    def _render_frame(self, episode_return: float, hint: str) -> Array:
        arrays = self._view.batch.arrays
        frame = self._draw(self._view.task, arrays.worlds[0], arrays.pieces[0])
        return add_caption(frame, f"return {episode_return:g}    {hint}    Esc: quit")

    def _read_action(self, observation: object, episode_return: float) -> Array | int | None:
        """Return the next action, or None if the window is closed."""
        controls = self.controls
        if controls.rest is not None:
            pressed_keys = self.window.display_frame(
                self._render_frame(episode_return, controls.hint)
            )
            action: Array | int = controls.compute_held_action(
                {*self.window.held_keys, *pressed_keys}
            )
        elif controls.idle is not None and observation == controls.idle:
            self.window.display_frame(self._render_frame(episode_return, "nothing to decide yet"))
            action = int(self._view.action_masks().argmax())
        else:
            return self._wait_for_key(controls.keys, episode_return, controls.hint)
        return action if self.window.is_open else None

    def _wait_for_key[Value](
        self, bindings: Mapping[str, Value], episode_return: float, hint: str
    ) -> Value | None:
        frame, digits = self._render_frame(episode_return, hint), ""
        while self._pending_keys or self.window.is_open:
            if not self._pending_keys:
                self._pending_keys = self.window.display_frame(frame)
            elif (key := self._pending_keys.pop(0)) in bindings:
                return bindings[key]
            elif (digits := digits + key) in bindings:
                return bindings[digits]
            elif not (digits.isdecimal() and any(name.startswith(digits) for name in bindings)):
                digits = ""
        return None
