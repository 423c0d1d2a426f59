"""Cross-validated scores of a trainer, on datasets in nnU-Net's format and on phantoms.

python benchmarks/accuracy.py BrainMRA TwoPhoton ct microscopy [-tr TRAINER] [--steps N] [--set KEY=VALUE]

A dataset's folder is trained on all of its folds. A kind of phantom (mra, ct, microscopy) stands for 15
varied cases, of which fold 0 trains on 12 and is scored on 3.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

import vesselseg
from vesselseg.cli.common import add_training
from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.phantoms.generator import KINDS

SCORES = ["Dice", "clDice", "pieces_pred", "pieces_ref"]


def phantoms(workdir: Path, name: str, **options) -> Path:
    folder = workdir / "phantoms" / name
    if not (folder / "dataset.json").exists():
        write_phantom_dataset(folder, **options)
    return folder


def row_of(fold) -> dict[str, float]:
    log = pd.read_csv(fold.folder / "log.csv").iloc[-1]
    return {name: fold.scores[name] for name in SCORES} | {
        "steps": log["step"],
        "minutes": log["seconds"] / 60,
    }


def use_norm(plan_file: Path, norm: str) -> None:
    plan = json.loads(plan_file.read_text())
    plan["network"]["norm"] = norm
    plan_file.write_text(json.dumps(plan))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--norm", choices=("batch", "instance"), default="batch")
    parser.add_argument("--workdir", type=Path, default=Path("vesselseg_work/accuracy"))
    add_training(parser, trainer="UNetTrainer")
    arguments = parser.parse_args()
    for name in arguments.datasets:
        dataset = name
        if name in KINDS:
            options = {"kind": name, "labelled": 15, "shape": (128, 128, 96), "variety": 0.5, "seed": 1}
            dataset = phantoms(arguments.workdir, name, **options)
        planned = vesselseg.plan_and_preprocess(dataset, workdir=arguments.workdir, replan=True)
        use_norm(planned.folder / "plans.json", arguments.norm)
        folds = vesselseg.train(
            dataset,
            [0] if name in KINDS else range(len(planned.splits)),
            trainer=arguments.trainer,
            steps=arguments.steps,
            minutes=arguments.minutes,
            seed=arguments.seed,
            settings=dict(arguments.settings),
            workdir=arguments.workdir,
            overwrite=True,
        )
        table = pd.DataFrame(map(row_of, folds)).rename_axis("fold")
        table.loc["mean"] = table.mean()
        print(f"{Path(name).name}, {arguments.trainer}\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
