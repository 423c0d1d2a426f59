"""Writing files so that a crash never leaves half of one under its final name, and naming them in errors."""

import json
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from vesselseg.errors import InputError

PathLike = str | os.PathLike[str]

ABANDONED_AFTER_SECONDS = 3600  # for a partial file of another machine, whose writer cannot be asked

_MACHINE = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_PARTIAL = re.compile(r"\.(?P<machine>[0-9a-f]{8})-(?P<process>\d{1,9})-[0-9a-f]{8}\.partial.*")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a hidden path with the same ending to write to. It becomes `path` if the block succeeds.

    Any number of processes may write into one folder. Each one's first write there removes what killed
    processes left behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path.parent.absolute())
    ending = "".join(path.suffixes[-2:])[-16:]
    partial = path.with_name(f".{_MACHINE}-{os.getpid()}-{uuid.uuid4().hex[:8]}.partial{ending}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())  # else a power cut can keep the new name and lose the content
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@lru_cache(maxsize=4096)
def _remove_leftovers(folder: Path) -> None:
    for file in folder.glob(".*.partial*"):
        if writer := _PARTIAL.fullmatch(file.name):
            with suppress(OSError):  # another process may be clearing up too
                killed = writer["machine"] == _MACHINE and _has_ended(int(writer["process"]))
                if killed or time.time() - file.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                    file.unlink()


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":
            os.kill(process, 0)  # signal 0 only asks
    except ProcessLookupError:
        return True
    return False


def copy_file(source: Path, target: Path) -> None:
    with atomic_path(target) as partial:
        shutil.copyfile(source, partial)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: NaN and infinity are refused."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def printable(name: object) -> str:
    """A path or name as text that any stream takes, even if its bytes are not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's name before the message of any `InputError` or `OSError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(printable(f"{source}: {error}")) from None
    except OSError as error:
        raise InputError(printable(f"{source}: {error.strerror or error}.")) from None
