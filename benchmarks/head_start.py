"""What the built-in weights add to a short run on one labelled case, against a random start.

python benchmarks/head_start.py DATASET ... [--steps N] [--seeds S ...] [--folds F ...]
"""

import argparse
from itertools import product
from pathlib import Path

import pandas as pd

import vesselseg


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--folds", nargs="+", help="default: all numbered ones")
    parser.add_argument("--starts", nargs="+", choices=("built-in", "none"), default=("built-in", "none"))
    parser.add_argument("--workdir", type=Path, default=Path("vesselseg_work/head_start"))
    arguments = parser.parse_args()
    for dataset in arguments.datasets:
        splits, rows = vesselseg.plan_and_preprocess(dataset, workdir=arguments.workdir).splits, []
        for seed, start in product(arguments.seeds, arguments.starts):
            folds = vesselseg.train(
                dataset,
                arguments.folds or range(len(splits)),
                name=f"{start}_{arguments.steps}_{seed}",
                init="none" if start == "none" else None,
                steps=arguments.steps,
                seed=seed,
                settings={"labelled_cases": 1},
                workdir=arguments.workdir,
            )
            rows += [{"start": start, "seed": seed, **fold.scores} for fold in folds]
        table = pd.DataFrame(rows).pivot_table(["Dice", "clDice"], "start", "seed", margins=True)
        print(f"{dataset.name}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
