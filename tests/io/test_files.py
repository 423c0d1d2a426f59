import os
import subprocess
import sys

import pytest

from vesselseg.io.files import atomic_path, write_json, write_text

WRITER = """
import os, pathlib, sys
from vesselseg.io.files import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("new")
    print(flush=True)
    sys.stdin.read()
"""


def writer_in_mid_write(path):
    child = subprocess.Popen(
        [sys.executable, "-c", WRITER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    child.stdout.readline()
    return child


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match=r"full.*a\.txt"), atomic_path(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise OSError(28, "The disk is full")
    with pytest.raises(ValueError, match="JSON"):
        write_json(tmp_path / "a.txt", float("nan"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_leftovers_of_killed_writers_go_and_those_of_running_ones_stay(tmp_path):
    running, killed = writer_in_mid_write(tmp_path / "a.txt"), writer_in_mid_write(tmp_path / "b.txt")
    killed.kill()
    killed.communicate()
    old, recent = (tmp_path / f".00000000-1-0000000{number}.partial.txt" for number in range(2))
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    write_text(tmp_path / "c.txt", "")
    running.communicate()
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", "c.txt", recent.name}
