"""The annotation loop, with true labels standing in for a person's corrections.

    python benchmarks/annotation.py                 three rounds on varied phantoms, with short training
    python benchmarks/annotation.py DATASET         one round on real scans, drafting the last labelled one
    python benchmarks/annotation.py DATASET --time  the time of each command

Correction is 1 − Dice between a draft and its true label. A choice of hard cases raises it for the batch, so
it is measured on phantoms outside the project: for the model that drafts, and for the round's new model.
A place to check is a hit if at least 3 voxels of a missed or false centreline lie within 6 voxels of it.
"""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from skimage.morphology import skeletonize
from timing import run_command, run_python

from vesselseg import annotate_accept, annotate_next, annotate_start, draft_scan, load_model
from vesselseg.annotation.project.editor_files import ITK_SNAP, PLACES_TABLE
from vesselseg.annotation.project.folder import read_project
from vesselseg.annotation.project.labelling import correction
from vesselseg.annotation.project.state import BUILT_IN, drafter_name
from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.io.labels import read_labels
from vesselseg.phantoms.dataset import write_phantom_dataset

NEAR, LEAST_WRONG = 6, 3  # voxels


def held_out_corrections(dataset: Path, project: Path) -> list[float]:
    opened = read_project(project)
    segment = load_model(opened.model(opened.round)).predict if opened.round else draft_scan
    labels = find_masks(dataset / "labelsTs")
    return [
        correction(segment(scan).mask, read_labels(labels[case]).voxels)["correction"]
        for case, (scan,) in find_scans(dataset / "imagesTs").items()
    ]


def training_of(options: argparse.Namespace, seed: int) -> dict:
    small = {"steps": options.steps, "settings": {"patch_size": [32] * 3, "batch_size": 3}}
    return {"seed": seed, "trainer": options.trainer} | (small if options.steps else {})


def run_loop(dataset: Path, project: Path, seed: int, options: argparse.Namespace) -> list[dict]:
    truth, rows, by_model = find_masks(dataset / "labelsTr"), [], {}
    lots = np.random.default_rng(seed).permutation(list(truth)).tolist()
    for number in range(options.rounds + 1):
        batch = {"count": options.count}
        if options.random:
            batch["cases"] = lots[number * options.count :][: options.count]
        if number:
            init = options.init if number == 1 else None
            handed_out = annotate_next(project, init=init, **batch, **training_of(options, seed))
        else:
            handed_out = annotate_start(project, dataset / "imagesTr", **batch)
        for case, case_folder in handed_out.done.items():
            shutil.copyfile(truth[case], case_folder / ITK_SNAP.format(case))
        annotate_accept(project, list(handed_out.done))
        by_model[number] = held_out_corrections(dataset, project)
        chosen = read_project(project).drafted_by
        drafts, new = by_model[chosen], np.mean(by_model[number])
        rows.append({"round": number, "drafts": np.mean(drafts), "worst": max(drafts), "new_model": new})
        print(f"seed {seed}, round {number}: {drafter_name(chosen)} {np.mean(drafts):.3f}, new {new:.3f}")
    return rows


def loop_on_phantoms(folder: Path, options: argparse.Namespace) -> None:
    rows = []
    for seed in options.seeds:
        dataset = write_phantom_dataset(
            folder / f"phantoms_{seed}",
            kind=options.kind,
            labelled=options.scans,
            test=options.held_out,
            shape=options.shape,
            seed=seed,
            variety=1.0,
        )
        rows += run_loop(dataset, folder / f"project_{seed}", seed, options)
    print(f"\nCorrection:\n{pd.DataFrame(rows).groupby('round').agg(['mean', 'std']).round(3)}")


def count_hits(places: np.ndarray, draft: np.ndarray, truth: np.ndarray) -> int:
    wrong = (skeletonize(draft) & ~truth) | (skeletonize(truth) & ~draft)
    boxes = [
        tuple(map(slice, np.maximum(place - NEAR, 0), place + NEAR + 1, strict=True)) for place in places
    ]
    return sum(wrong[box].sum() >= LEAST_WRONG for box in boxes)


def real_round(dataset: Path, folder: Path, options: argparse.Namespace) -> None:
    project, labels = folder / "project", dict(find_masks(dataset / "labelsTr"))
    *known, case = sorted(labels, reverse=options.reverse)
    truth = read_labels(labels[case]).voxels > 0
    (folder / "labels").mkdir()
    for name in known:
        shutil.copy(labels[name], folder / "labels")

    def report(handed_out: dict[str, Path]) -> None:
        opened = read_project(project)
        draft = read_labels(opened.draft(case)).voxels > 0
        places = pd.read_csv(handed_out[case] / PLACES_TABLE)[["i", "j", "k"]].to_numpy()
        print(
            f"{case}, round {opened.round}, by {drafter_name(opened.drafted_by)}:"
            f" correction {correction(draft, truth)['correction']:.3f},"
            f" {count_hits(places, draft, truth)} of {len(places)} places are hits"
        )
        shutil.rmtree(handed_out[case])

    report(annotate_start(project, dataset / "imagesTr", labels=folder / "labels", cases=[case]).done)
    report(annotate_next(project, cases=[case], init=options.init, **training_of(options, 0)).done)
    if (opened := read_project(project)).drafted_by == BUILT_IN:
        unused = load_model(opened.model(1)).predict(opened.scan(case)).mask > 0
        print(f"The new model would need {correction(unused, truth)['correction']:.3f}")
    print("On the parts kept out of training:", opened.state.rounds[-1].corrections)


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
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--reverse", action="store_true", help="draft the first labelled scan instead")
    parser.add_argument("--kind", default="mra")
    parser.add_argument("--shape", type=int, nargs=3, default=[64, 64, 48])
    parser.add_argument("--scans", type=int, default=16)
    parser.add_argument("--held-out", type=int, default=10)
    parser.add_argument("--count", type=int, default=3, help="cases per round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--random", action="store_true", help="draw the cases by lot")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=200, help="of small batches; 0 for the defaults")
    parser.add_argument("--trainer")
    parser.add_argument("--init", help="of the first round")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        if options.dataset is None:
            loop_on_phantoms(Path(folder), options)
        elif options.time:
            time_round(options.dataset, Path(folder))
        else:
            real_round(options.dataset, Path(folder), options)


if __name__ == "__main__":
    main()
