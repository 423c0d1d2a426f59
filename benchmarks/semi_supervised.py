"""What unlabelled scans add, against controls with the same start, augmentation and calibration.

python benchmarks/semi_supervised.py --phantoms --stacks TwoPhoton --heads BrainMRA [--methods NAME ...]
python benchmarks/semi_supervised.py --sides TwoPhoton --seeds 12 13 14 15 16 17

The seed draws the data too (see few_labels.py), so compare methods within a column.
"""

import argparse
from functools import partial
from pathlib import Path

import few_labels
import numpy as np
import pandas as pd
import torch
from robustness import dice

import vesselseg
from vesselseg.cli.common import add_settings
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers import dico, semi_supervised
from vesselseg.trainers.losses import Comparison
from vesselseg.trainers.semi_supervised import SemiSupervisedTrainer


class PastingTrainer(SemiSupervisedTrainer):
    """Labelled boxes are pasted into unlabelled patches, of which the rest is ignored."""

    def forward(self, batch):
        outputs = self.network(torch.cat([batch["data"], batch["perturbed"]]))
        labelled, mixed = outputs.split(len(batch["data"]))
        terms = self.supervised(labelled, batch["seg"])
        codes = batch["seg"][: len(mixed)].masked_fill(~batch["pasted"], IGNORED)
        extra = self.ramp(batch["spent"]) * self.loss(Comparison.of(mixed, codes))
        return terms | {"loss": terms["loss"] + self.settings.unsupervised_weight * extra}


# The paper's method, at the planned sizes.
PAPER_METHOD = semi_supervised.PAPER | dico.PAPER
METHODS = {
    "control": ("UNetTrainer", {}),
    "dico": ("DiCoTrainer", {}),
    "equal-time": ("DiCoTrainer", {}),  # in the control's time
    "pasting": (PastingTrainer, {}),
    "mean-teacher": ("MeanTeacherTrainer", {}),
    "multi-view": ("DiCoTrainer", {"multi_view": True}),
    "mip": ("DiCoTrainer", {"adversarial": "2d"}),
    "c+t": ("DiCoTrainer", {"networks": "C+T"}),
    "one-student": ("DiCoTrainer", {"students": "worse"}),
    "paper-method": ("DiCoTrainer", PAPER_METHOD),
}
DICO_STEP_COST = 3  # in steps of the control
PATCHES = {"phantoms": [32, 32, 32], "stacks": [16, 48, 48], "sides": [16, 48, 48], "heads": [32, 32, 32]}


def scored(folder: Path, dataset: Path) -> dict[str, float]:
    model, rows = vesselseg.load_model(folder), []
    for case in few_labels.cases_in(dataset, "Ts"):
        form = few_labels.read_form(dataset, "Ts", case)
        found = model.predict(form.scan, np.diag([*form.spacing, 1])).mask > 0
        rows.append({"Dice": dice(found, form.label), "volume": found.sum() / form.label.sum()})
    seconds = pd.read_csv(folder / "log.csv")["seconds"].iloc[-1]
    return pd.DataFrame(rows).mean().to_dict() | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--phantoms", action="store_true")
    parser.add_argument("--stacks", type=Path, help="a dataset of microscopy with two folds")
    parser.add_argument("--sides", type=Path, help="microscopy again, with a side of each stack scored")
    parser.add_argument("--heads", type=Path, help="a dataset of head MRA with unlabelled scans")
    parser.add_argument("--seeds", type=int, nargs="+", default=[12, 13, 14])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:4])
    parser.add_argument("--workdir", type=Path, default=Path("vesselseg_work/semi_supervised"))
    add_settings(parser)
    arguments = parser.parse_args()
    writers = {
        "phantoms": few_labels.phantoms,
        "stacks": partial(few_labels.stacks, source=arguments.stacks),
        "sides": partial(few_labels.stack_sides, source=arguments.sides),
        "heads": partial(few_labels.heads, source=arguments.heads),
    }
    rows = []
    for seed in arguments.seeds:
        for setting in filter(vars(arguments).get, writers):
            dataset = arguments.workdir / "data" / f"{setting}_{seed}"
            if not (dataset / "dataset.json").exists():
                writers[setting](dataset, seed)
            vesselseg.plan_and_preprocess(dataset, workdir=arguments.workdir)
            for method in arguments.methods:
                trainer, settings = METHODS[method]
                [fold] = vesselseg.train(
                    dataset,
                    trainer=trainer,
                    name=method,
                    steps=(arguments.steps or 600) // (DICO_STEP_COST if method == "equal-time" else 1),
                    seed=seed,
                    settings={"patch_size": PATCHES[setting], "batch_size": 3}
                    | dict(arguments.settings)
                    | settings,
                    workdir=arguments.workdir,
                )
                rows.append(
                    {"setting": setting, "seed": seed, "method": method} | scored(fold.folder, dataset)
                )
                print(rows[-1], flush=True)
    results = pd.DataFrame(rows)
    print(results.pivot_table("Dice", "method", ["setting", "seed"], sort=False).round(3).to_string())
    means = results.pivot_table("Dice", "method", "setting", sort=False)
    print(means.join(results.groupby("method")[["Dice", "volume", "seconds"]].mean()).round(3).to_string())


if __name__ == "__main__":
    main()
