"""Tiny datasets and runs, for the tests of planning, training and prediction."""

import json
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
from safetensors.torch import load_file

import vesselseg
from vesselseg.phantoms.dataset import write_phantom_dataset

SMALL = {"patch_size": [24, 24, 24], "batch_size": 2}
SMALL_FLAGS = ["--set", "patch_size=24,24,24", "batch_size=2"]


@dataclass
class Project:
    dataset: Path
    workdir: Path
    result: object = None

    @property
    def folder(self):
        return self.workdir / self.dataset.name

    def plan(self, **options):
        return vesselseg.plan_and_preprocess(self.dataset, workdir=self.workdir, **options)

    def train(self, folds=0, *, settings=None, **options):
        settings = SMALL | (settings or {})
        # In a run of a few steps, fitting the screen would take most of the time.
        is_brief = (options.get("steps") or 20) < 20
        with patch("vesselseg.trainers.engine.screening._STEPS", 20) if is_brief else nullcontext():
            return vesselseg.train(self.dataset, folds, workdir=self.workdir, settings=settings, **options)

    def train_words(self, *more, fold=0):
        return ["train", self.dataset, fold, "--workdir", self.workdir, *SMALL_FLAGS, *more]


def make_project(root, *, kind="mra", labelled=2, shape=(48, 48, 40), planned=True, **options):
    project = Project(root / "Dataset001_Test", root / "work")
    write_phantom_dataset(project.dataset, kind=kind, labelled=labelled, shape=shape, **options)
    if planned:
        project.plan()
    return project


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def same_weights(first, second):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (first, second))
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


def command(*words, processes=1, module="vesselseg"):
    launcher = ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={processes}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, *(launcher if processes > 1 else []), "-m", module, *map(str, words)]


def run(*words, **options):
    done = subprocess.run(command(*words, **options), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
