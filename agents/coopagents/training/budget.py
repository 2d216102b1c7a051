"""The training budget of `learn`, and the scheduling of callbacks and progress updates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from coopenvs.core import checks


class Budget(NamedTuple):
    total: int
    unit: str

    @classmethod
    def from_totals(cls, total_timesteps: object, total_episodes: object = None) -> Budget:
        if (total_timesteps is None) == (total_episodes is None):
            raise ValueError("learn() needs exactly one of total_timesteps and total_episodes")
        unit = "steps" if total_episodes is None else "episodes"
        name = "total_timesteps" if total_episodes is None else "total_episodes"
        total = total_timesteps if total_episodes is None else total_episodes
        if isinstance(total, float) and total.is_integer():  # accept 1e6
            total = int(total)
        return cls(checks.check_integer(name, total, 0, 2**61), unit)

    def run_with_callbacks(
        self,
        agent: Any,
        advance: Callable[[int], None],
        callback: Callable[[Any], Any] | None = None,
        callback_every: int | None = None,
        progress_bar: bool = False,
    ) -> None:
        """Call `advance(until)` with increasing counts up to `total`, relative to this call.

        `callback(agent)` is called every `callback_every` (by default 1% of the budget) and at the
        end. Training stops if it returns False.
        """
        if callback is not None and not callable(callback):
            checks.raise_invalid_value("callback", callback, "a function that takes the agent")
        one_percent = max(self.total // 100, 1)
        interval = one_percent if callback else self.total
        if callback_every is not None:
            interval = checks.check_integer("callback_every", callback_every, 1)
        completed = 0
        with _open_progress_bar(self, progress_bar) as update_progress:
            while completed < self.total:
                next_callback = min((completed // interval + 1) * interval, self.total)
                completed = (
                    min(completed + one_percent, next_callback) if progress_bar else next_callback
                )
                advance(completed)
                update_progress(completed)
                if callback and completed == next_callback:
                    result = callback(agent)
                    if result is not None and not result:
                        return


@contextmanager
def _open_progress_bar(budget: Budget, enabled: bool) -> Iterator[Callable[[int], None]]:
    if not enabled:
        yield lambda completed: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        task = progress.add_task(f"Learning ({budget.unit})", total=budget.total)
        yield lambda completed: progress.update(task, completed=completed)
