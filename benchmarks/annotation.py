"""The annotation loop, with true labels standing in for a person's corrections.

    python benchmarks/annotation.py          the loop on varied phantoms: our choice beside a random one
    python benchmarks/annotation.py DATASET  the time of one round on a dataset in nnU-Net's raw format

Correction is 1 − Dice between a draft and its true label. A choice of hard cases raises it for the batch, so
the choices are compared on phantoms that neither could pick.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import run_command, run_python

from vesselseg import annotate_accept, annotate_next, annotate_start, draft_scan, load_model
from vesselseg.annotation.project.editor_files import ITK_SNAP
from vesselseg.annotation.project.folder import read_project
from vesselseg.annotation.project.labelling import correction
from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.io.labels import read_labels
from vesselseg.phantoms.dataset import write_phantom_dataset


def held_out_corrections(dataset: Path, project: Path) -> list[float]:
    opened = read_project(project)
    segment = load_model(opened.model(opened.round)).predict if opened.round else draft_scan
    labels = find_masks(dataset / "labelsTs")
    return [
        correction(segment(scan).mask, read_labels(labels[case]).voxels)["correction"]
        for case, (scan,) in find_scans(dataset / "imagesTs").items()
    ]


def run_loop(dataset: Path, project: Path, choice: str, seed: int, options: argparse.Namespace) -> list[dict]:
    truth, rows = find_masks(dataset / "labelsTr"), []
    lots = np.random.default_rng(seed).permutation(list(truth)).tolist()
    settings = {"patch_size": [options.patch] * 3} if options.patch else {}
    training = {"steps": options.steps, "seed": seed, "settings": settings}
    for number in range(options.rounds + 1):
        cases = lots[number * options.count :][: options.count] if choice == "random" else ()
        if number:
            case_folders = annotate_next(project, count=options.count, cases=cases, **training).done
        else:
            case_folders = annotate_start(
                project, dataset / "imagesTr", count=options.count, cases=cases
            ).done
        for case, case_folder in case_folders.items():
            shutil.copyfile(truth[case], case_folder / ITK_SNAP.format(case))
        batch = [label.correction for label in annotate_accept(project, list(case_folders)).done.values()]
        held_out = held_out_corrections(dataset, project)
        figures = {"batch": np.mean(batch), "held_out": np.mean(held_out), "worst_held_out": max(held_out)}
        rows.append({"choice": choice, "seed": seed, "round": number} | figures)
        print(
            *(f"{value:.3f}" if isinstance(value, float) else value for value in rows[-1].values()),
            flush=True,
        )
    return rows


def compare_choices(folder: Path, options: argparse.Namespace) -> None:
    rows = []
    for seed in range(options.seeds):
        dataset = write_phantom_dataset(
            folder / f"phantoms_{seed}",
            kind=options.kind,
            labelled=options.scans,
            test=options.held_out,
            shape=options.shape,
            seed=seed,
            variety=1.0,
        )
        for choice in ("ours", "random"):
            rows += run_loop(dataset, folder / f"{choice}_{seed}", choice, seed, options)
    table = pd.DataFrame(rows).drop(columns="seed").groupby(["choice", "round"])
    print(f"\nCorrection, over {options.seeds} seeds:\n{table.agg(['mean', 'std']).round(3)}")


def time_round(dataset: Path, folder: Path) -> None:
    """With default settings. The dataset's labels are the ones that exist."""
    project, copy = folder / "project", folder / "copy"
    scans = [path for path in (dataset / "imagesTr", dataset / "imagesUn") if path.is_dir()]
    started = run_command(
        "annotate", "start", project, "-i", *scans, "--labels", dataset / "labelsTr", "-n", 1
    )
    print(f"annotate start:  {started}", flush=True)
    shutil.copytree(project, copy)
    print(f"annotate next:   {run_command('annotate', 'next', project)}", flush=True)
    code = "import sys, vesselseg; vesselseg.annotate_next(sys.argv[1])"
    print(f"annotate_next(): {run_python(code, copy)}", flush=True)
    for case_folder in sorted(project.glob("to_correct/*"))[:1]:
        print(f"annotate accept: {run_command('annotate', 'accept', project, case_folder.name)}")
    print(f"annotate status: {run_command('annotate', 'status', project)}")
    print(f"annotate finish: {run_command('annotate', 'finish', project)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path, nargs="?")
    parser.add_argument("--kind", default="mra")
    parser.add_argument("--shape", type=int, nargs=3, default=[96, 96, 64])
    parser.add_argument("--scans", type=int, default=30)
    parser.add_argument("--held-out", type=int, default=12)
    parser.add_argument("--count", type=int, default=2, help="cases per round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="per round (default: the command's)")
    parser.add_argument("--patch", type=int, help="the edge of a patch (default: the trainer's)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.dataset:
            time_round(options.dataset, Path(folder))
        else:
            compare_choices(Path(folder), options)


if __name__ == "__main__":
    main()
