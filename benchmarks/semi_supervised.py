"""What unlabelled scans add: six methods with the same labels, labelled patches and steps.

python benchmarks/semi_supervised.py phantoms                 # 2 of 40 varied phantoms labelled
python benchmarks/semi_supervised.py TwoPhoton --labelled 1   # any dataset's folder

The seed decides which cases keep their labels, so compare methods within a seed's column.
"""

import argparse
from pathlib import Path

import pandas as pd
from accuracy import phantoms, row_of

import vesselseg
from vesselseg.cli.common import add_settings

METHODS = {
    "supervised": ("UNetTrainer", {}),
    "mean-teacher": ("MeanTeacherTrainer", {}),
    "dico-base": ("DiCoTrainer", {"multi_view": False, "adversarial": "off"}),
    "dico-mip": ("DiCoTrainer", {"multi_view": False, "adversarial": "2d"}),
    "dico-mv": ("DiCoTrainer", {"multi_view": True, "adversarial": "off"}),
    "dico-full": ("DiCoTrainer", {"multi_view": True, "adversarial": "2d"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset")
    parser.add_argument("--labelled", type=int, default=2)
    parser.add_argument("--fold", default="0")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--workdir", type=Path, default=Path("vesselseg_work/semi_supervised"))
    add_settings(parser)
    arguments = parser.parse_args()
    dataset = arguments.dataset
    if dataset == "phantoms":
        options = {"kind": "mra", "labelled": 50, "shape": (64, 64, 64), "variety": 1.0, "seed": 2}
        dataset = phantoms(arguments.workdir, "varied", **options)
    vesselseg.plan_and_preprocess(dataset, workdir=arguments.workdir)
    rows = []
    for seed in arguments.seeds:
        for method in arguments.methods:
            trainer, settings = METHODS[method]
            [fold] = vesselseg.train(
                dataset,
                arguments.fold,
                trainer=trainer,
                name=f"{method}_seed{seed}",
                steps=arguments.steps or 600,
                seed=seed,
                settings={"labelled_cases": arguments.labelled, **dict(arguments.settings), **settings},
                workdir=arguments.workdir,
            )
            rows.append({"method": method, "seed": seed} | row_of(fold))
            print(rows[-1], flush=True)
    results = pd.DataFrame(rows)
    table = results.pivot_table("Dice", "method", "seed", sort=False).add_prefix("Dice, seed ")
    summary = results.groupby("method").agg(
        mean=("Dice", "mean"), spread=("Dice", "std"), clDice=("clDice", "mean"), minutes=("minutes", "mean")
    )
    print(table.join(summary).round(3).to_string())


if __name__ == "__main__":
    main()
