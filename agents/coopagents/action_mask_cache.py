"""The action masks that an agent caches for each state."""

from typing import NamedTuple

import numpy as np

from coopenvs.core.compiling import rule
from coopenvs.core.task import Array, Index, Task


class ActionMaskCache(NamedTuple):
    """The actions observed to be valid in each state. `predict` uses them if given no mask."""

    legal: Array  # [table, state, action]
    confirmed: Array  # [table, state]: whether the mask is from the current environment

    @classmethod
    def create_empty(cls, shape: tuple[int, int, int]) -> ActionMaskCache:
        return cls(np.zeros(shape, np.int8), np.zeros(shape[:2], bool))

    def copy_for_task(self, task: Task | None) -> ActionMaskCache:
        """Return a copy for a new environment, with the static masks of `task`, if any.

        Without a task, each old mask is kept until its state is observed again.
        """
        masks = self.legal.copy()
        if task and not task.rules.mask:
            masks[:] = 0 if task.legal is None else task.legal_table
        return ActionMaskCache(masks, np.full(self.confirmed.shape, task is not None))


@rule
def record_action_mask(
    mask_cache: ActionMaskCache, table_index: int, state: Index, mask: Array
) -> None:
    table_index %= len(mask_cache.legal)
    for action in range(len(mask)):
        if mask[action] or not mask_cache.confirmed[table_index, state]:
            mask_cache.legal[table_index, state, action] = mask[action] != 0
    mask_cache.confirmed[table_index, state] = True
