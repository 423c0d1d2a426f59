"""Writing files so that a crash never leaves half of one under its final name, and naming them in errors."""

import json
import logging
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from vesselseg.errors import InputError

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

ABANDONED_AFTER_SECONDS = 3600  # for a partial file of another machine, whose writer cannot be asked

_PARTIAL = re.compile(r"\.(?P<token>[0-9a-f-]{16,})\.partial.*")


@contextmanager
def partial_path(folder: Path, ending: str = "") -> Iterator[Path]:
    """Give a new hidden path in `folder`, for a file or folder that is removed when the block ends.

    Any number of processes may write into one folder. Each one's first write there removes what killed
    processes left behind.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(folder.absolute())
    token = uuid.uuid4().hex
    partial = folder / f".{token}.partial{ending}"
    with ExitStack() as cleanup:
        with suppress(OSError):  # without its lock, a leftover goes by its age
            cleanup.callback(_lock_path(token).unlink, missing_ok=True)
            cleanup.enter_context(FileLock(_lock_path(token)))
        cleanup.callback(_remove, partial)
        yield partial


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a hidden path with the same ending to write to. It becomes `path` if the block succeeds."""
    with partial_path(path.parent, "".join(path.suffixes[-2:])[-16:]) as partial:
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())  # else a power cut can keep the new name and lose the content
            partial.replace(path)
        except OSError as error:
            if error.errno and (not error.filename or _PARTIAL.fullmatch(Path(str(error.filename)).name)):
                error.filename = str(path)  # a full disk names no file
            raise


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _lock_path(token: str) -> Path:
    """A writer holds this lock. It lies on the local disk, since many shared disks have no locks."""
    return Path(tempfile.gettempdir(), f"vesselseg-{token}.lock")


@lru_cache(maxsize=4096)
def _remove_leftovers(folder: Path) -> None:
    for file in folder.glob(".*.partial*"):
        if writer := _PARTIAL.fullmatch(file.name):
            with suppress(OSError):  # the writer holds its lock, or another process is clearing up too
                if (lock := _lock_path(writer["token"])).exists():
                    with FileLock(lock, timeout=0):
                        _remove(file)
                    lock.unlink(missing_ok=True)
                elif time.time() - file.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                    _remove(file)


def set_aside(paths: Iterable[Path], folder: Path, why: str) -> None:
    """Move those of `paths` that exist from `folder` into a new subfolder of its replaced/, and say `why`."""
    kept = folder / "replaced" / f"{time.strftime('%Y-%m-%d_%H%M%S')}_{uuid.uuid4().hex[:6]}"
    moves = {path: kept / path.relative_to(folder) for path in paths if path.exists()}
    for path, target in moves.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    if moves:
        logger.warning("%s", printable(f"{next(iter(moves))} {why}, so it was moved to {kept}."))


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
