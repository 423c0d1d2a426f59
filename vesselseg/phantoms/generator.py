"""Synthetic angiograms with exact labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.errors import InputError, unknown_name
from vesselseg.geometry.grid import Grid
from vesselseg.phantoms.canvas import Canvas
from vesselseg.phantoms.scenes import KINDS, Kind, Scene

SMALLEST_SIDE = 8


@dataclass(frozen=True, eq=False)
class Phantom:
    """An int16 image and its uint8 labels, indexed (i, j, k) towards right, anterior and superior."""

    image: np.ndarray
    labels: np.ndarray
    grid: Grid


def find_kind(name: str) -> Kind:
    if name not in KINDS:
        raise unknown_name("kind of phantom", name, KINDS)
    return KINDS[name]


def label_names(*, sided: bool) -> dict[str, int]:
    return {"background": 0} | ({"left_vessel": 1, "right_vessel": 2} if sided else {"vessel": 1})


def make_phantom(
    kind: str = "mra",
    *,
    shape: Sequence[int],
    spacing: Sequence[float] | None = None,
    seed: int = 0,
    variety: float = 0.0,
    sided: bool = False,
) -> Phantom:
    """Draw one case of the kind "mra", "ct" or "microscopy". The same arguments give the same voxels.

    Parameters
    ----------
    kind : "mra", "ct" or "microscopy"
    shape : (I, J, K), in voxels
        Towards right, anterior and superior.
    spacing : three lengths in mm, optional
        Vessel sizes follow the finest.
    seed : int
        Each has its own anatomy.
    variety : float, from 0 to 1
        How much contrast, noise, blur, calibre and artefacts differ between seeds.
    sided : bool
        Label the vessels on the patient's left 1, and those on the right 2.

    >>> make_phantom("ct", shape=(48, 48, 32)).labels.shape
    (48, 48, 32)
    """
    chosen = find_kind(kind)
    sides = np.array(chosen.spacing if spacing is None else spacing, float)
    if len(shape) != 3 or min(shape) < SMALLEST_SIDE:
        raise InputError(f"A phantom's shape is three sizes of {SMALLEST_SIDE} or more, not {shape}.")
    if sides.shape != (3,) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(f"A phantom's spacing is three lengths above 0, not {spacing}.")
    if not 0 <= variety <= 1:
        raise InputError(f"A phantom's variety lies between 0 and 1, not at {variety}.")

    canvas = Canvas(tuple(shape)[::-1], (sides / sides.min() * shape)[::-1])
    image, mask = chosen.draw(Scene(canvas, np.random.default_rng(seed), variety, sided))
    labels = mask.view(np.uint8).T
    if sided:
        labels[shape[0] // 2 :] *= 2
    affine = np.diag([*sides, 1])
    affine[:3, 3] = -sides * (np.array(shape) - 1) / 2
    image = np.rint(image, out=image).clip(-(2**15), 2**15 - 1, out=image)
    return Phantom(image.astype(np.int16).T, labels, Grid(tuple(shape), affine))
