"""Reads the fields of a JSON record that format 1 stores differently."""

import math

from coopbench.execution.store import Record


def get_curve(run: Record) -> list[Record]:
    """Return a run's evaluations. Format 1 stores the last one's metrics on the run itself."""
    *earlier, last = run["curve"]
    return [*earlier, {"metrics": run.get("metrics", {})} | last]


def get_side_returns(match_record: Record) -> list[float]:
    """Return each side's return in cross-play. Format 1 stores only the agent's, as `return`."""
    return match_record.get("sides", [match_record["return"], math.nan])
