"""The time of one paper-sized DiCo step, discriminator included: plain float32, mixed precision, compiled.

python benchmarks/dico_step.py [--device cuda] [--steps 120] [--patch 96]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import vesselseg
from vesselseg.cli.common import add_device
from vesselseg.phantoms.dataset import write_phantom_dataset

MODES = {
    "plain": {"precision": "fp32", "compile": False},
    "mixed": {"compile": False},
    "compiled": {"compile": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=120, help="over 20, as the first 20 are the warm-up")
    parser.add_argument("--patch", type=int, default=96)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    add_device(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = write_phantom_dataset(
            Path(folder) / "data", kind="mra", labelled=1, unlabelled=1, shape=(128,) * 3
        )
        vesselseg.plan_and_preprocess(data, workdir=Path(folder) / "work")
        paper = {"preset": "paper", "patch_size": [arguments.patch] * 3, "calibrate": False}
        for mode in arguments.modes:
            [fold] = vesselseg.train(
                data,
                trainer="DiCoTrainer",
                name=mode,
                steps=arguments.steps,
                settings=paper | MODES[mode],
                device=arguments.device,
                workdir=Path(folder) / "work",
            )
            log = pd.read_csv(fold.folder / "log.csv")
            per_step = (log["seconds"].diff() / log["step"].diff()).median()
            print(
                f"{mode}: {1000 * per_step:.0f} ms a step; {log['seconds'][0]:.0f} s to warm up", flush=True
            )


if __name__ == "__main__":
    main()
