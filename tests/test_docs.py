"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from collections import Counter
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


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from the headings, with a number after each repeat."""
    headings = re.findall(r"^#+ +(.*?) *$", prose_of(page), re.MULTILINE)
    names = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name in names for repeat in range(names[name])}


def broken_links(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    return [
        link for link in re.findall(r"\]\((?!https?:)([^)]+)", prose_of(page)) if not leads_somewhere(link)
    ]


@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("vesselseg/*/*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    (tmp_path / "other.md").write_text("# Use `--dark`, or not\n## Limits\n## Limits\n```\n# comment\n```\n")
    sound = ["other.md", "other.md#use---dark-or-not", "other.md#limits-1", "#own"]
    broken = ["gone.md", "other.md#comment", "other.md#limits-2", "#limits"]
    (page := tmp_path / "page.md").write_text("# Own\n" + " ".join(f"[a]({link})" for link in sound + broken))
    assert broken_links(page) == broken
