"""The rows of `speed.csv`."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

SAME_RULES, OTHER_RULES, BUILTIN, RELEASE = "same rules", "other rules", "our own", "release"
_FLOAT_COLUMNS = ("rate", "peak_mb", "peer_rate", "ratio", "target")


@dataclass(frozen=True)
class Row:
    """`rate` and `peer_rate` are in `unit` per second, and `ratio` is `rate / peer_rate`.

    Attributes:
        comparison: The peer's category: a third-party project with the `SAME_RULES` or
            `OTHER_RULES`, another `BUILTIN` case, or the same case in another `RELEASE`.
        target: The minimum acceptable ratio.
    """

    task: str
    interface: str
    size: int
    settings: str
    unit: str
    rate: float
    peak_mb: float | None = None
    comparison: str = ""
    peer: str = ""
    peer_version: str = ""
    peer_rate: float | None = None
    ratio: float | None = None
    target: float | None = None

    @property
    def name(self) -> str:
        """The name of the row's case."""
        return f"{self.task} {self.interface} {self.size} {self.settings}".strip()

    @property
    def is_below_target(self) -> bool:
        return bool(self.ratio and self.target and self.ratio < self.target)

    def with_peer(self, rate: float, **peer: Any) -> Row:
        return replace(self, peer_rate=rate, ratio=self.rate / rate, **peer)


def to_csv(rows: Iterable[Row]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(field.name for field in fields(Row))
    for row in rows:
        writer.writerow(f"{cell:.5g}" if isinstance(cell, float) else cell for cell in astuple(row))
    return buffer.getvalue().encode()


def read_rows(path: Path) -> list[Row]:
    rows = []
    for cells in csv.DictReader(path.read_text("utf-8").splitlines()):
        floats = {name: float(cells[name]) if cells[name] else None for name in _FLOAT_COLUMNS}
        typed: dict[str, Any] = {**cells, **floats, "size": int(cells["size"])}
        rows.append(Row(**typed))
    return rows
