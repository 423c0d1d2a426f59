"""What each of test_cluster's two processes runs."""

import signal
import sys
from dataclasses import replace
from pathlib import Path

import torch
from small_runs import Project

import vesselseg
from vesselseg import cluster
from vesselseg.plugins import TRAINERS
from vesselseg.preprocessing import pipeline

project, rank = Project(Path(sys.argv[1]), Path(sys.argv[2])), cluster.rank()
write_entry = pipeline.write_entry


def announced(path, *arguments):
    print(f"process {rank} cached {path.stem}.", flush=True)
    return write_entry(path, *arguments)


def watched(name, stop_after=None):
    class Watched(TRAINERS.load(name)):
        def forward(self, batch):
            self.patches = batch["data"]
            return super().forward(batch)

        def after_step(self, step):
            super().after_step(step)
            state = {"weights": [weight.detach() for weight in self.parameters()], "patches": self.patches}
            torch.save(state, project.workdir / f"{name}.{rank}.pt")
            if step == stop_after and rank == 1:
                signal.raise_signal(signal.SIGTERM)

    return Watched


pipeline.write_entry = announced
project.plan()
options = {"steps": 4, "settings": {"calibrate": False}}
for name in TRAINERS.built_in:
    project.train(trainer=watched(name), name=name, **options)
try:
    project.train(trainer=watched("DiCoTrainer", stop_after=1), name="stopped", **options)
except KeyboardInterrupt:
    print(f"process {rank} was stopped.", flush=True)
project.train(trainer=watched("DiCoTrainer"), name="stopped", **options)

model = vesselseg.load_model(project.folder / "stopped")


def prepare(channels, case):
    print(f"process {rank} predicted {case}.", flush=True)
    return model.prepare(channels, case)


vesselseg.predict(project.dataset / "imagesTs", project.workdir / "out", replace(model, prepare=prepare))
