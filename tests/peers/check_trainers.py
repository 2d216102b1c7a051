"""Runs the scripts of docs/trainers.md and checks their actions. Requires `make interop`."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from coopenvs.views.aec import AECView
from coopenvs.views.parallel import ParallelView

PAGE = (Path(__file__).parents[2] / "docs/trainers.md").read_text("utf-8")
SCRIPTS = dict(re.findall(r'^```py title="(.+?)"\n(.*?)^```', PAGE, re.M | re.S))


@pytest.mark.parametrize("name", ["with_tianshou.py", "with_torchrl.py", "with_skrl.py"])
def test_script_learns_and_respects_action_masks(name, tmp_path, monkeypatch):
    rewards, seats_with_masked_action = defaultdict(list), []

    def patch_step(view_class):
        step = view_class.step

        def record_step(env, action):
            actions = {env.agent_selection: action} if view_class is AECView else action
            masks = env.action_masks()
            seats_with_masked_action.extend(
                seat for seat, seat_action in actions.items() if not masks[seat][int(seat_action)]
            )
            result = step(env, action)
            rewards[str(env)].append(sum((result[1] if result else env.rewards).values()))
            return result

        monkeypatch.setattr(view_class, "step", record_step)

    patch_step(AECView)
    patch_step(ParallelView)
    monkeypatch.chdir(tmp_path)
    exec(compile(SCRIPTS[name], name, "exec"), {"__name__": "__main__"})
    assert not seats_with_masked_action
    assert rewards.keys() == {"CoinGame", "Satyr"}
    for task, task_rewards in rewards.items():
        first, *_, last = np.array_split(task_rewards, 6)
        standard_error = np.sqrt(first.var() / len(first) + last.var() / len(last))
        print(
            f"{name}, {task}: {first.mean():.3f}, then {last.mean():.3f} (± {standard_error:.3f})"
        )
        assert last.mean() > first.mean() + 3 * standard_error
