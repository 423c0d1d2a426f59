import json

from PIL import Image

from vesselseg.cli.main import main


def test_the_demo_segments_unseen_phantoms_and_shows_them(tmp_path):
    assert main(["demo", tmp_path, "--steps", 50]) == 0
    summary = json.loads((tmp_path / "scores" / "summary.json").read_text())
    assert len(summary["metric_per_case"]) == 3
    assert summary["foreground_mean"]["Dice"] > 0.7
    assert len(Image.open(tmp_path / "picture.png").getcolors(10**6)) > 500
    assert "mra_ts_002" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_demo_leaves_a_folder_with_other_files_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert main(["demo", tmp_path]) == 2
    assert (tmp_path / "report.html").read_text() == "mine"
