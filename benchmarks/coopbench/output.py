"""Writes the output files of commands, overwriting only files that coopbench wrote."""

import hashlib
import sys
from collections.abc import Iterator
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coopenvs.core.atomic_io import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MANIFEST_NAME = "coopbench-files.txt"
_PRINT_RC_PARAMS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "coopbench"}  # journals reject Type 3
_METADATA_WITHOUT_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class OutputDirectory:
    """A directory with a manifest of the name and digest of each file that coopbench wrote.

    Unlisted files, and listed files that were modified, belong to the user. The manifest is
    append-only, so commands can share a directory.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / MANIFEST_NAME).touch()  # fail early if the directory is not writable

    def is_unmodified(self, name: str) -> bool:
        """Return whether the file `name` exists and matches a digest in the manifest."""
        path = self.path / name
        return (
            path.is_file()
            and _format_manifest_entry(name, path.read_bytes()) in self._read_manifest()
        )

    def is_listed(self, name: str) -> bool:
        """Return whether the manifest has an entry for `name`."""
        return any(line.partition(" ")[2] == name for line in self._read_manifest())

    def find_latest(self, name: str) -> Path | None:
        """Return the path to which `name` was last written, or None if it was modified since."""
        for line in reversed(self._read_manifest()):
            written_name = line.partition(" ")[2]
            if _is_variant(written_name, name):
                return self.path / written_name if self.is_unmodified(written_name) else None
        return None

    def add_to_manifest(self, name: str, data: bytes) -> None:
        """Append `name` and the digest of `data` to the manifest."""
        with (self.path / MANIFEST_NAME).open("ab") as manifest:
            manifest.write(f"{_format_manifest_entry(name, data)}\n".encode())

    def write(self, name: str, data: bytes) -> Path:
        """Write `name`, or a numbered variant if that file belongs to the user or is locked."""
        reason = ""
        for variant in _iter_name_variants(name):
            path = self.path / variant
            if path.is_symlink() or (path.exists() and not self.is_unmodified(variant)):
                reason = reason or "was not written by coopbench, or was edited since"
                continue
            self.add_to_manifest(variant, data)
            try:
                write_atomically(path, data)
                break
            except PermissionError:
                if not path.exists():
                    raise
                reason = reason or "is open in another program"
        if reason:
            print(f"{self.path / name} {reason}: wrote {path.name} instead", file=sys.stderr)
        return path

    def write_csv(self, name: str, frame: DataFrame) -> Path:
        """Write `frame`, prefixing an apostrophe to text that a spreadsheet would evaluate."""
        text_columns = frame.select_dtypes(exclude=["number", "bool"])
        escaped = frame.assign(
            **{column: text_columns[column].map(_escape_formula) for column in text_columns}
        )
        return self.write(name, escaped.to_csv(index=False, lineterminator="\n").encode())

    def write_figure(self, name: str, figure: Figure, dpi: int = 130) -> Path:
        """Write `figure` in the format given by the suffix of `name`."""
        import matplotlib

        file, file_format = BytesIO(), Path(name).suffix[1:]
        with matplotlib.rc_context(_PRINT_RC_PARAMS):
            figure.savefig(
                file, format=file_format, dpi=dpi, metadata=_METADATA_WITHOUT_DATE.get(file_format)
            )
        return self.write(name, file.getvalue())

    def remove(self, name: str) -> None:
        """Delete the file `name` if coopbench wrote it and it is unmodified."""
        if self.is_unmodified(name):
            (self.path / name).unlink(missing_ok=True)

    def _read_manifest(self) -> list[str]:
        return (self.path / MANIFEST_NAME).read_text("utf-8", errors="replace").splitlines()


def _format_manifest_entry(name: str, data: bytes) -> str:
    normalized = data.replace(b"\r\n", b"\n")  # Git on Windows converts line endings
    return f"{hashlib.sha256(normalized).hexdigest()[:16]} {name}"


def _iter_name_variants(name: str) -> Iterator[str]:
    stem, _, suffix = name.rpartition(".")
    yield name
    yield from (f"{stem}.{number}.{suffix}" for number in count(1))


def _is_variant(written_name: str, name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    number = written_name.removeprefix(f"{stem}.").removesuffix(f".{suffix}")
    return written_name == name or number.isdecimal()


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
