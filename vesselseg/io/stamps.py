"""Telling whether a result is still that of its inputs."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from isal.isal_zlib import crc32

from vesselseg.io.formats.registry import files_of


def digest(*values: object) -> str:
    """A short key that changes with any of `values`."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:16]


def file_stamp(paths: Iterable[Path]) -> str:
    """A key that changes when one of these files is saved again, or a file that is read with it."""
    found = [(file.name, file.stat()) for file in _files_of(paths)]
    # Archives hand out equal modification times, so the time of the last change of status counts too.
    return digest([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found])


def _files_of(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in files_of(path) if file.is_file()]


def content_digest(*paths: Path) -> str:
    """A key of the bytes of these files, and of the files that are read with them."""
    checksums = []
    for file in _files_of(paths):
        with file.open("rb") as stream:
            checksums.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(checksums)


def checksum(*paths: Path) -> str:
    """Like `content_digest`, but quick enough to take of every scan. It tells scans apart, not forgeries."""
    sums = []
    for file in _files_of(paths):
        with file.open("rb") as stream:
            total = 0
            while block := stream.read(2**20):
                total = crc32(block, total)
            sums.append((total, stream.tell()))
    return digest(sums)
