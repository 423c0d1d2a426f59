import subprocess
import sys

import pytest
from io_builders import MASK, save

from vesselseg.batch import Outcome
from vesselseg.cli.common import finish
from vesselseg.cli.main import main


def test_the_closing_line_and_the_exit_status(tmp_path, capsys):
    outcomes = [Outcome({"a": 1}), Outcome({"a": 1}, {"b": "Why."}), Outcome(failed={"b": "Why."})]
    assert [finish(outcome, tmp_path) for outcome in outcomes] == [0, 1, 2]
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        f"1 of 1 case done, in {tmp_path}",
        f"1 of 2 cases done, in {tmp_path}",
        "0 of 1 case done",
    ]
    assert printed.err == "error: b: Why.\n" * 2


def test_reading_masks_loads_neither_pydantic_nor_torch(tmp_path):
    script = (
        "import sys\nfrom vesselseg.cli.main import program\nassert program() == 0\n"
        "assert not sys.modules.keys() & {'pydantic', 'torch'}"
    )
    words = ["measure", "-i", save(tmp_path / "a.nii", MASK), "-o", tmp_path / "out", "--no-surface"]
    subprocess.run([sys.executable, "-c", script, *words], check=True)


def test_a_mistyped_command_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit):
        main(["predikt"])
    assert "maybe you meant 'predict'" in capsys.readouterr().err
