"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from small_runs import make_project

import vesselseg
from vesselseg.cli.main import main

ROOT = Path(__file__).parents[1]


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL))


def test_the_api_examples_run_as_a_script_with_no_main_guard(tmp_path):
    (tmp_path / "example.py").write_text(python_of("python.md"))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(done.stdout.split()[0]) > 0.6


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs" / "python.md").read_text("utf-8")
    for name in vesselseg.__all__:
        assert getattr(vesselseg, name).__name__ in manual


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """The manual's trainer and a planner, laid out as an installed package."""
    planner = (
        "from vesselseg.planners.planner import VesselPlanner\n"
        "class Thrifty(VesselPlanner):\n    def batch_size(self, patch):\n        return 1\n"
    )
    (tmp_path / "focal.py").write_text(python_of("plugins.md") + planner)
    (info := tmp_path / "focal-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: focal\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[vesselseg.trainers]\nFocalTrainer = focal:FocalTrainer\n"
        "[vesselseg.planners]\nThrifty = focal:Thrifty\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_the_manuals_plugin_is_listed_trains_and_predicts(plugin, tmp_path, capsys):
    assert main(["list"]) == main(["list", "focal:FocalTrainer"]) == 0
    printed = capsys.readouterr().out
    assert "Thrifty" in printed and "focus = 2.0" in printed
    project = make_project(tmp_path, test=1, planned=False)
    assert project.plan(planner="Thrifty").plan.batch_size == 1
    assert main(project.train_words("focus=3", "-tr", "FocalTrainer", "--steps", 80)) == 0
    vesselseg.predict(project.dataset / "imagesTs", tmp_path / "masks", project.folder / "FocalTrainer")
    assert vesselseg.evaluate(project.dataset / "labelsTs", tmp_path / "masks").foreground_mean["Dice"] > 0.6


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
