"""Running nnU-Net from an environment of its own, for the benchmarks that compare against it."""

import argparse
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from timing import Run, run_process

PLANNERS = {"nnUNetPlans": "ExperimentPlanner", "nnUNetResEncUNetMPlans": "nnUNetPlannerResEncM"}
_DATASET = "Dataset001_Peer"

# nnU-Net's command line has no budget in steps, so this drives its trainer.
_TRAIN = """
import json, os, shutil, sys
from pathlib import Path
import numpy, torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

plans, configuration, steps = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
dataset = plans.with_name("dataset.json")
os.environ["nnUNet_n_proc_DA"] = "0"  # augment in this process
torch.manual_seed(0)
numpy.random.seed(0)
trainer = nnUNetTrainer(
    json.loads(plans.read_text()) | {"continue_training": False},
    configuration, 0, json.loads(dataset.read_text()), torch.device("cpu"),
)
trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, steps, 1
if steps:
    trainer.run_training()
else:
    trainer.initialize()
    trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    trainer.save_checkpoint(trainer.output_folder + "/checkpoint_final.pth")
    shutil.copy(plans, trainer.output_folder_base + "/plans.json")
    shutil.copy(dataset, trainer.output_folder_base)
"""


def add_nnunet_flag(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--nnunet", type=Path, required=required, metavar="PYTHON_ENV", help="an environment with nnunetv2"
    )


@dataclass(frozen=True)
class Peer:
    """nnU-Net in `environment`, working on one dataset and writing only under `workdir`."""

    environment: Path
    workdir: Path

    def plan_and_preprocess(self, dataset: Path, *, plans: str = "nnUNetPlans") -> Run:
        """3d_fullres only, with 2 workers."""
        link = self.workdir / "raw" / _DATASET
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(dataset.resolve())
        shutil.rmtree(self.workdir / "preprocessed", ignore_errors=True)
        flags = ["-d", 1, "-pl", PLANNERS[plans], "-c", "3d_fullres", "-np", 2, "-npfp", 2]
        return self._run("nnUNetv2_plan_and_preprocess", *flags)

    def plans_file(self, plans: str = "nnUNetPlans") -> Path:
        return self.workdir / "preprocessed" / _DATASET / f"{plans}.json"

    def model(self, *, plans: str = "nnUNetPlans", configuration: str = "3d_fullres", steps: int = 0) -> Path:
        """A model folder with fold 0, after `plan_and_preprocess`. Untrained weights predict as fast."""
        self._run("python", "-c", _TRAIN, self.plans_file(plans), configuration, steps)
        return self.workdir / "results" / _DATASET / f"nnUNetTrainer__{plans}__{configuration}"

    def predict(self, model: Path, scans: Path, output: Path, *, mirror: bool) -> Run:
        """Fold 0. On a CPU, one worker reads and one writes. Scans are named `<case>_0000`."""
        flags = ["-f", 0, *([] if mirror else ["--disable_tta"])]
        flags += [] if torch.cuda.is_available() else ["-device", "cpu", "-npp", 1, "-nps", 1]
        return self._run("nnUNetv2_predict_from_modelfolder", "-i", scans, "-o", output, "-m", model, *flags)

    def evaluate(self, references: Path, predictions: Path) -> Run:
        """Dice and counts only, with 2 workers."""
        labels = json.loads((self.workdir / "raw" / _DATASET / "dataset.json").read_bytes())["labels"]
        flags = ["-l", *filter(None, labels.values()), "-o", self.workdir / "summary.json", "-np", 2]
        return self._run("nnUNetv2_evaluate_simple", references, predictions, *flags)

    def _run(self, program: str, *words: object) -> Run:
        settings = {f"nnUNet_{name}": str(self.workdir / name) for name in ("raw", "preprocessed", "results")}
        if threads := os.environ.get("OMP_NUM_THREADS"):  # which its prediction would overrule
            settings["nnUNet_def_n_proc"] = threads
        return run_process(self.environment / "bin" / program, *words, env=os.environ | settings)
