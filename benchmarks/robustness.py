"""A trainer's Dice on shifted forms of the heads that it did not see, on microscopy, and on real CT.

python benchmarks/robustness.py --heads BrainMRA [--stacks TwoPhoton] [--ct LiverCT] [-tr TRAINER] [--seed S]

`framing` is the Dice against the whole scan's own mask, 8 voxels or more from any cut. With --skipping, that
column is the Dice against the mask that the network gives when it runs everywhere.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import shifts
from scipy import ndimage

import vesselseg
from vesselseg.cli.common import add_training
from vesselseg.geometry.grid import box_around
from vesselseg.io.labels import read_labels, read_mask
from vesselseg.io.scans import read_scan

MARGIN = 8
SCORES = ["Dice", "clDice", "pieces_pred", "pieces_ref"]
PORTAL_VEIN = 64
# Liver, spleen, kidneys, pancreas, gut, large arteries, large veins, and last the portal vein.
PORTAL_PHASE_HU = {
    (5,): 65,
    (1,): 95,
    (2, 3): 185,
    (7,): 90,
    (6, 18, 19): 40,
    (52, 65, 66): 125,
    (63, 67, 68): 100,
    (PORTAL_VEIN,): 140,
}


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.count_nonzero(first & second) / max(np.count_nonzero(first) + np.count_nonzero(second), 1)


def read_form(dataset: Path, case: str, labels: str = "labelsTr") -> shifts.Form:
    scan = read_scan(dataset / "imagesTr" / f"{case}_0000.nii.gz")
    label = read_mask(dataset / labels / f"{case}.nii.gz", scan.grid)
    return shifts.Form(scan.voxels.astype(np.float32), label, np.array(scan.grid.spacing))


def framing(name: str, plain: shifts.Form, whole: np.ndarray, found: np.ndarray) -> float:
    if name == "padded":
        return dice(found, np.pad(whole, shifts.PADDING))
    if name == "stripped":
        away = ndimage.minimum_filter(shifts.inside_the_skull(plain), 2 * MARGIN + 1)
        return dice(found & away, whole & away)
    if name in ("slab", "crop"):
        box, away = getattr(shifts, f"{name}_box")(plain), (slice(MARGIN, -MARGIN),) * 3
        return dice(found[away], whole[box][away])
    return np.nan


def shifted_heads(dataset: Path, folds: list, splits: list, names: list[str], skipping: bool) -> pd.DataFrame:
    rows = []
    for number, (fold, split) in enumerate(zip(folds, splits, strict=True)):
        model = vesselseg.load_model(fold.folder)
        for case in split["val"]:
            plain, masks = read_form(dataset, case), {}
            for name in names:
                form = shifts.FORMS[name](plain)
                prediction = model.predict(form.scan, np.diag([*form.spacing, 1]))
                found = masks[name] = prediction.mask > 0
                scores = {
                    "Dice": dice(found, form.label),
                    "framing": framing(name, plain, masks["plain"], found),
                }
                if skipping:
                    thorough = replace(model, predictor=replace(model.predictor, screens=()))
                    scores["skipping"] = dice(
                        found, thorough.predict(form.scan, prediction.grid.affine).mask > 0
                    )
                rows.append({"form": name, "fold": number, **scores, "warnings": len(prediction.warnings)})
    table = pd.DataFrame(rows)
    by_fold = table.pivot_table("Dice", "form", "fold", sort=False).add_prefix("fold ")
    return table.drop(columns="fold").groupby("form", sort=False).mean().join(by_fold)


def as_another_patient(scan: np.ndarray, label: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Bent, resized, and with other enhancement and noise. Far easier than a real second patient."""
    rng = np.random.default_rng(seed)
    shifts_by_axis = rng.normal(0, 0.025, (3, 4, 4, 4)) * np.reshape(scan.shape, (3, 1, 1, 1))
    places = np.indices(scan.shape, np.float32)
    for place, shift, size in zip(places, shifts_by_axis, scan.shape, strict=True):
        place += (place - size / 2) * rng.uniform(-0.12, 0.12) + shifts.resample(shift, scan.shape)
    bent = ndimage.map_coordinates(scan, places, order=1, mode="nearest")
    bent += (bent - 50).clip(0, 200) * rng.choice([-0.3, 0.35]) + 12 * rng.standard_normal(
        scan.shape, np.float32
    )
    return bent, ndimage.map_coordinates(label, places, order=0)


def with_contrast_agent(scan: Path, organs: Path) -> Iterator[tuple[float, shifts.Form]]:
    """An unenhanced CT at three strengths of a painted portal phase, from TotalSegmentator's classes."""
    plain = read_scan(scan)
    classes = read_labels(organs).voxels
    slab = np.s_[:, :, box_around(classes == PORTAL_VEIN, 40)[2]]
    spacing = np.array([0.7, 0.7, 1.6])
    shape = (np.multiply(classes[slab].shape, plain.grid.spacing) / spacing).astype(int)
    hounsfield = shifts.resample(plain.voxels[slab].astype(np.float32), shape)
    added = (hounsfield / 2).clip(0, 20)
    for numbers, rise in PORTAL_PHASE_HU.items():
        share = shifts.resample(
            ndimage.gaussian_filter(np.isin(classes[slab], numbers) * np.float32(1), 0.6), shape
        )
        added += (6 * share - 2.2).clip(0, 1) * (rise - added)
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).standard_normal(shape, np.float32), (0.7, 0.7, 0)
    )
    for strength in (0.7, 1, 1.35):
        yield (
            strength,
            shifts.Form(hounsfield + strength * added + 15 / noise.std() * noise, share > 0.45, spacing),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("heads", "stacks", "ct"):
        parser.add_argument(f"--{name}", type=Path, metavar="DATASET")
    parser.add_argument(
        "--other-ct", type=Path, nargs=2, metavar=("SCAN", "ORGANS"), help="unenhanced, in RAS"
    )
    parser.add_argument("--forms", nargs="*", choices=shifts.FORMS, default=list(shifts.FORMS)[1:])
    parser.add_argument("--skipping", action="store_true")
    parser.add_argument("--init")
    parser.add_argument("--workdir", type=Path, default=Path("vesselseg_work/robustness"))
    add_training(parser, trainer="UNetTrainer")
    arguments = parser.parse_args()
    options = {
        name: getattr(arguments, name) for name in ("trainer", "steps", "minutes", "seed", "init", "workdir")
    }
    name = f"{arguments.trainer}_{arguments.init}_{arguments.steps}_{arguments.seed}"
    for dataset in filter(None, (arguments.heads, arguments.stacks, arguments.ct)):
        splits = vesselseg.plan_and_preprocess(dataset, workdir=arguments.workdir).splits
        folds = vesselseg.train(
            dataset, range(len(splits)), name=name, settings=dict(arguments.settings), **options
        )
        table = pd.DataFrame([fold.scores for fold in folds])[SCORES].rename_axis("fold")
        table.loc["mean"] = table.mean()
        print(f"{dataset.name}\n{table.round(3).to_string()}", flush=True)
        if dataset == arguments.heads and arguments.forms:
            table = shifted_heads(dataset, folds, splits, ["plain", *arguments.forms], arguments.skipping)
            print(table.round(4).to_string(na_rep=""))
            print(f"worst: {table['Dice'].idxmin()}, Dice {table['Dice'].min():.3f}", flush=True)
        if dataset == arguments.ct and arguments.forms:
            [case], model = splits[0]["train"], vesselseg.load_model(folds[0].folder)
            plain, affine = (
                read_form(dataset, case),
                read_scan(dataset / "imagesTr" / f"{case}_0000.nii.gz").grid.affine,
            )
            for seed in (0, 1):
                scan, label = as_another_patient(plain.scan, plain.label, seed)
                print(
                    f"bent copy {seed}: Dice {dice(model.predict(scan, affine).mask > 0, label):.3f}",
                    flush=True,
                )
        if dataset == arguments.ct and arguments.other_ct:
            model = vesselseg.load_model(folds[0].folder)
            for strength, form in with_contrast_agent(*arguments.other_ct):
                found = model.predict(form.scan, np.diag([*form.spacing, 1])).mask > 0
                print(
                    f"other patient, enhancement {strength}: Dice {dice(found, form.label):.3f}", flush=True
                )


if __name__ == "__main__":
    main()
