"""Real processes under torchrun, which talk over the loopback interface."""

import re
from pathlib import Path

import pytest
import torch
from small_runs import make_project, run, same_weights

from vesselseg.cluster import share


@pytest.fixture(autouse=True)
def _local(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "helpers"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_shares_of_jobs_and_processes_cover_each_case_once(monkeypatch):
    cases, taken = list("abcdefghijk"), []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        taken += [case for part in range(3) for case in share(cases, parts=3, part=part)]
    assert sorted(taken) == cases


def test_two_processes_plan_train_resume_and_predict(tmp_path):
    project = make_project(tmp_path, labelled=2, unlabelled=2, test=4, shape=(32, 32, 32), planned=False)
    printed = run(project.dataset, project.workdir, processes=2, module="two_processes")

    cached = re.findall(r"process (\d) cached (\w+)\.", printed)
    assert sorted(case for _, case in cached) == ["mra_000", "mra_001", "mra_un_000", "mra_un_001"]
    assert {rank for rank, _ in cached} == {"0", "1"}

    for name in ("UNetTrainer", "HessNetTrainer", "MeanTeacherTrainer", "DiCoTrainer"):
        first, second = (torch.load(project.workdir / f"{name}.{rank}.pt") for rank in (0, 1))
        assert all(map(torch.equal, first["weights"], second["weights"], strict=True))
        assert not first["patches"].equal(second["patches"])
        assert len(list((project.folder / name).rglob("*.safetensors"))) == 1
    assert printed.count("was stopped") == 2
    assert same_weights(project.folder / "stopped" / "fold_0", project.folder / "DiCoTrainer" / "fold_0")

    predicted = re.findall(r"process (\d) predicted (\w+)\.", printed)
    assert sorted(predicted) == [
        ("0", "mra_ts_000"),
        ("0", "mra_ts_002"),
        ("1", "mra_ts_001"),
        ("1", "mra_ts_003"),
    ]


def test_a_rerun_finishes_what_a_killed_process_left(trained, tmp_path):
    words = ["predict", "-i", trained.dataset / "imagesTs", "-o", tmp_path, "-m", trained.result.folder]
    run(*words, "-num_parts", 2, "-part_id", 0)
    [first] = tmp_path.glob("*.nii.gz")
    written = first.stat().st_mtime_ns
    run(*words, processes=2)
    assert len(list(tmp_path.glob("*.nii.gz"))) == 2
    assert first.stat().st_mtime_ns == written
    assert len((tmp_path / "cases.csv").read_text().splitlines()) == 3
