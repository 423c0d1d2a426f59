import csv

import pandas as pd

from vesselseg.io.tables import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame(
        {"case": ["=1+1", 'a,\r"血"', None], "@x": [-1.5, 2, None], "mixed": [-3, "-a", "+b"]}
    )
    write_csv(tmp_path / "a.csv", frame)
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [
        ["case", "'@x", "mixed"],
        ["'=1+1", "-1.5", "-3"],
        ['a,\r"血"', "2.0", "'-a"],
        ["", "", "'+b"],
    ]
    assert frame["case"][0] == "=1+1"
