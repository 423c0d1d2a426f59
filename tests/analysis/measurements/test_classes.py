import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from io_builders import save

from vesselseg import InputError, measure, measure_mask
from vesselseg.cli.main import main

NAMES = {"background": 0, "carotid": 1, "=M1 <é>": 2, "ignore": 3}


@pytest.fixture
def masks(tmp_path):
    """40 mm of one class go on as 20 mm of another, and touch a slab that nobody labelled."""
    x, y, z = np.indices((60, 20, 12))
    mask = np.where(y > 8, 3, (np.hypot(y - 5.3, z - 5.6) <= 4) * np.where(x < 40, 1, 2)).astype(np.uint8)
    (tmp_path / "labels").mkdir()
    save(tmp_path / "labels/one.nii.gz", mask, np.eye(4))
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "MRA"}, "labels": NAMES}))
    return tmp_path / "labels"


def test_every_table_names_the_classes_and_none_holds_the_ignore_label(masks, tmp_path):
    assert main(["measure", "-i", masks, "-o", tmp_path / "out"]) == 0
    for table in ("classes", "one/classes", "one/segments", "one/points", "one/nodes"):
        assert set(pd.read_csv(tmp_path / f"out/{table}.csv")["name"]) == {"carotid", "'=M1 <é>"}
    assert pd.read_csv(tmp_path / "out/classes.csv")["length_mm"].tolist() == pytest.approx([40, 20], abs=1)
    assert pd.read_csv(tmp_path / "out/summary.csv")["volume_mm3"][0] == pytest.approx(
        60 * 16 * np.pi, rel=0.06
    )
    graph = nx.read_graphml(tmp_path / "out/one/graph.graphml")
    assert {name for *_, name in graph.edges(data="name")} == {"carotid", "=M1 <é>"}


def test_classes_are_chosen_by_name_or_number(masks):
    file = masks / "one.nii.gz"
    assert measure_mask(file, classes=["carotid"]).classes["label"].tolist() == [1]
    assert measure_mask(file, classes=["2", 3]).classes["label"].tolist() == [2]
    with pytest.raises(InputError, match="Did you mean carotid"):
        measure_mask(file, classes=["carotis"])


def test_a_dataset_json_of_other_masks_is_passed_over_unless_it_was_given(masks, tmp_path, caplog):
    file = tmp_path / "dataset.json"
    file.write_text(json.dumps({"channel_names": {"0": "CT"}, "labels": {"liver": 1}}))
    assert measure(masks, classes=[1, 2]).table("classes")["name"].tolist() == ["1", "2"]
    assert "not declared" in measure(masks, labels=file).failed["one"]
