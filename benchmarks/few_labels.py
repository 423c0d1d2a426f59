"""Datasets in which unlabelled scans hold something that the labelled ones lack. A seed draws each.

The scored cases lie in imagesTs/ and labelsTs/, so neither planning nor training sees them.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shifts
from scipy import ndimage

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.labels import read_mask
from vesselseg.io.scans import read_scan
from vesselseg.phantoms.dataset import write_phantom_dataset

HEAD_CROP, STACK_CROP = np.array([144, 144, 96]), np.s_[96:416, 96:416]
STACK_SIDES = np.s_[96:416, :240], np.s_[96:416, 272:]


def read_form(dataset: Path, part: str, case: str) -> shifts.Form:
    scan = read_scan(dataset / f"images{part}" / f"{case}_0000.nii.gz")
    label = np.zeros(scan.voxels.shape, bool)
    if part != "Un":
        label = read_mask(dataset / f"labels{part}" / f"{case}.nii.gz", scan.grid)
    return shifts.Form(scan.voxels.astype(np.float32), label, np.array(scan.grid.spacing))


def cases_in(dataset: Path, part: str) -> list[str]:
    return sorted(path.name.removesuffix("_0000.nii.gz") for path in (dataset / f"images{part}").iterdir())


def write_parts(folder: Path, source: Path, **parts: list[shifts.Form]) -> None:
    for part, forms in parts.items():
        for number, form in enumerate(forms):
            grid, case = Grid(form.scan.shape, np.diag([*form.spacing, 1])), f"{part}_{number}"
            write_nifti(folder / f"images{part}" / f"{case}_0000.nii.gz", form.scan.astype(np.float32), grid)
            if part != "Un":
                write_nifti(folder / f"labels{part}" / f"{case}.nii.gz", form.label, grid)
    shutil.copyfile(source / "dataset.json", folder / "dataset.json")
    description = json.loads((folder / "dataset.json").read_text())
    (folder / "dataset.json").write_text(json.dumps(description | {"numTraining": len(parts["Tr"])}))


def phantoms(folder: Path, seed: int) -> None:
    """2 of 40 varied phantoms are labelled, and 12 more are scored."""
    counts = {"labelled": 2, "unlabelled": 38, "test": 12}
    write_phantom_dataset(folder, kind="mra", **counts, shape=(64, 64, 64), variety=1.0, seed=seed)


def stacks(folder: Path, seed: int, source: Path) -> None:
    """Of one fold's training stacks, one is labelled and the others are not. Its other stacks are scored."""
    splits = json.loads((source / "splits_final.json").read_text())
    split = splits[seed % len(splits)]
    train, scored = (
        [read_form(source, "Tr", case).cut(STACK_CROP) for case in split[part]] for part in split
    )
    labelled = train.pop(seed % len(train))
    write_parts(folder, source, Tr=[labelled], Un=train, Ts=scored)


def stack_sides(folder: Path, seed: int, source: Path) -> None:
    """One stack is labelled. Of each other stack, one side is unlabelled and the other is scored."""
    others = [read_form(source, "Tr", case) for case in cases_in(source, "Tr")]
    labelled = others.pop(seed % len(others)).cut(STACK_CROP)
    unlabelled, scored = ([form.cut(side) for form in others] for side in STACK_SIDES)
    write_parts(folder, source, Tr=[labelled], Un=unlabelled, Ts=scored)


def another_site(seed: int, box: tuple[slice, ...]) -> Callable[[shifts.Form], shifts.Form]:
    """Softer and noisier scans with another tone curve and coil. Every third site has thick slices too."""
    rng = np.random.default_rng(seed)
    blur, noise, power = rng.uniform(0.4, 0.8), rng.uniform(4, 14), np.exp(rng.uniform(-0.3, 0.3))

    def scanned(form: shifts.Form) -> shifts.Form:
        form = shifts.tone_curve(power)(shifts.coil_shading(form).cut(box))
        form = form.changed(ndimage.gaussian_filter(form.scan, blur))
        form = shifts.thick_slices(form) if seed % 3 == 0 else form
        real, imaginary = noise * rng.standard_normal((2, *form.scan.shape), np.float32)
        return form.changed(np.hypot(form.scan + real, imaginary))

    return scanned


def heads(folder: Path, seed: int, source: Path, *, shifted: bool = True) -> None:
    """One head is labelled. The unlabelled heads and the scored one come from another site."""
    scored = [read_form(source, "Tr", case) for case in cases_in(source, "Tr")]
    labelled = scored.pop(seed % len(scored))
    start = np.maximum(np.median(np.argwhere(labelled.label), axis=0).astype(int) - HEAD_CROP // 2, 0)
    box = tuple(map(slice, start, start + HEAD_CROP, strict=True))
    site = another_site(seed, box) if shifted else lambda form: form.cut(box)
    unlabelled = [site(read_form(source, "Un", case)) for case in cases_in(source, "Un")]
    scored = [site(form) for form in scored]
    write_parts(folder, source, Tr=[labelled.cut(box)], Un=unlabelled, Ts=scored)
