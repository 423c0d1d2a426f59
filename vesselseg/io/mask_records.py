"""What an output folder remembers of each mask, and the table of all its cases."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import cc3d
import numpy as np

from vesselseg.io.files import set_aside, write_json, write_text
from vesselseg.io.scans import Scan
from vesselseg.io.stamps import checksum, file_stamp
from vesselseg.io.tables import as_csv

CASE_TABLE = "cases.csv"
_COLUMNS = ("case", "volume_mm3", "pieces", "warnings")


@dataclass(frozen=True)
class Source:
    """The scan that a mask is made from. The stamp is quick to check; the checksum outlasts a copy."""

    paths: list[str]
    stamp: str
    checksum: str

    @classmethod
    def of(cls, files: Sequence[Path], *, known: Source | None = None) -> Source:
        there = [path for path in files if path.exists()]
        paths, stamp = [str(path.resolve()) for path in there], file_stamp(there)
        if known and (known.paths, known.stamp) == (paths, stamp):
            return known
        return cls(paths, stamp, checksum(*there))

    def is_unchanged(self) -> bool:
        """Whether the scan is still where it was, with the same content."""
        return Source.of([Path(path) for path in self.paths], known=self).checksum == self.checksum

    def __str__(self) -> str:
        return " + ".join(self.paths)


@dataclass(frozen=True)
class Summary:
    """A mask's volume and its number of 26-connected pieces, with all classes together."""

    volume_mm3: float
    pieces: int

    @classmethod
    def of(cls, mask: Scan) -> Self:
        voxels = mask.voxels.transpose(np.argsort(np.abs(mask.voxels.strides))[::-1])  # in memory order
        vessels = (voxels != 0).view(np.uint8)
        _, pieces = cc3d.connected_components(vessels, return_N=True)
        return cls(float(f"{np.count_nonzero(vessels) * mask.grid.voxel_volume:.6g}"), int(pieces))

    def __str__(self) -> str:
        return f"{self.volume_mm3:g} mm³ in {self.pieces} {'piece' if self.pieces == 1 else 'pieces'}"


@dataclass(frozen=True)
class MaskRecord:
    key: str = ""  # of the model and options
    mask: str = ""  # the digest of the file as it was written
    source: Source | None = None
    extras: dict[str, int] = field(default_factory=dict)  # each further file's size in bytes
    summary: Summary | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        """A missing or damaged record is a blank one."""
        try:
            content = dict(json.loads(path.read_bytes()))
            for name, kind in (("source", Source), ("summary", Summary)):
                content[name] = kind(**content[name]) if content.get(name) else None
            return cls(**content)
        except FileNotFoundError, ValueError, TypeError:
            return cls()

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))


def update_case_table(path: Path, rows: Callable[[], Iterable[tuple[str, Summary, list[str]]]]) -> None:
    """Bring the table up to date. Jobs that share the folder need no lock: the last to write checks last."""
    if path.exists() and not path.read_bytes().startswith(",".join(_COLUMNS).encode() + b"\r\n"):
        set_aside([path], path.parent, "was edited or came from elsewhere")
    written = None
    while (text := _as_csv(rows())) != written:
        write_text(path, written := text)


def _as_csv(rows: Iterable[tuple[str, Summary, list[str]]]) -> str:
    cells = ((case, one.volume_mm3, one.pieces, " | ".join(warnings)) for case, one, warnings in rows)
    return as_csv([_COLUMNS, *cells])
