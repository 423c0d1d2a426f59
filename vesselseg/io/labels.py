"""The classes of a dataset, and label maps that are checked against them."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.alignment import align
from vesselseg.io.files import PathLike, naming
from vesselseg.io.formats import is_nrrd, reader_name
from vesselseg.io.scans import IN_MEMORY, Scan, as_scan, read_scan
from vesselseg.io.voxels import pieces

HIGHEST_CLASS = 2**16 - 1
_WHITE = (255, 65535)  # how image editors store a binary mask
_ROUNDING = 0.01
_FEW_CLASSES = 16
_GREY = (
    "It holds grey values, not class numbers. Either it was interpolated (resample labels with nearest "
    "neighbour), or image and label are swapped."
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_SIDE_WORD = re.compile(
    r"[lr]t?|lad|lcx|[lr]ca|(left|right|link[es]|recht[es]|gauche|droit|sinist|dext|izquierd|derech).*"
    r"|.*(left|(?<!b)right)|.*[左右].*"
)


def checked_names(given: dict[str, int]) -> dict[str, int]:
    """Classes in the order of their numbers, with one spelling of `background` and `ignore`."""
    names: dict[str, int] = {"background": 0}
    for name, value in sorted(given.items(), key=lambda item: item[1]):
        plain = name.strip().lower()
        if not 0 <= value <= HIGHEST_CLASS:
            raise ValueError(f"{name!r} is {value}, but class numbers go from 0 to {HIGHEST_CLASS}")
        if (plain == "background" and value) or (plain == "ignore" and not value):
            raise ValueError(f"{name!r} is {value}, but 0 and only 0 is the background")
        if value and value in names.values():
            raise ValueError(f"{name!r} shares the number {value} with another class")
        if value:
            names["ignore" if plain == "ignore" else name] = value
    if not names.keys() - {"background", "ignore"}:
        raise ValueError('There is no class to segment. Add one, such as "vessel": 1')
    return names


class Labels(BaseModel):
    """Class numbers by name. `background` is 0, `ignore` marks unlabelled voxels, and gaps are allowed."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    names: Annotated[dict[str, int], AfterValidator(checked_names)]

    @property
    def foreground(self) -> dict[str, int]:
        """The classes to segment, in the order of their numbers."""
        return {name: value for name, value in self.names.items() if value and name != "ignore"}

    @property
    def ignore(self) -> int | None:
        return self.names.get("ignore")

    @property
    def sided(self) -> bool:
        """Whether the names tell left from right, so that mirroring a scan would change its classes."""
        words = [[word.lower() for word in _WORD.findall(name)] for name in self.foreground]
        names = {"".join(name) for name in words}
        return (
            any(_SIDE_WORD.fullmatch(word) for name in words for word in name)
            or any(name.startswith("l") and f"r{name[1:]}" in names for name in names)
            or any(name.endswith("l") and f"{name[:-1]}r" in names for name in names)
        )


def read_labels(path: PathLike, *, labels: Labels | None = None, onto: Grid | None = None) -> Scan:
    """A label map of unsigned integers, checked against `labels` and aligned to `onto`.

    The file's class numbers are kept, except that a 0/255 mask holds class 1 and that Slicer's segments
    are matched to `labels` by name.
    """
    reader = reader_name(path)
    if is_nrrd(Path(path)):
        from vesselseg.io.slicer import read_segmentation

        with naming(path):
            if segmentation := read_segmentation(Path(path), labels):
                return _on_grid(Scan(*segmentation), onto)
    if reader == "tiff" and onto is not None:
        from vesselseg.io import tiff

        with naming(path):
            scan = Scan(*tiff.read(Path(path), like=onto))
    else:
        scan = read_scan(path)
    with naming(path):
        return _on_grid(Scan(_class_numbers(scan.voxels, labels), scan.grid), onto)


def as_labels(
    source: Any, affine: np.ndarray | None = None, *, labels: Labels | None = None, onto: Grid | None = None
) -> Scan:
    """`read_labels` for whatever `as_scan` takes. An array without an affine is taken to lie on `onto`."""
    if isinstance(source, str | os.PathLike) and affine is None:
        return read_labels(source, labels=labels, onto=onto)
    if isinstance(source, np.ndarray) and affine is None and onto and source.shape == tuple(onto.shape):
        affine = onto.affine
    scan = as_scan(source, affine)
    with naming(IN_MEMORY):
        return _on_grid(Scan(_class_numbers(scan.voxels, labels), scan.grid), onto)


def read_mask(path: PathLike, onto: Grid) -> np.ndarray:
    """Where a label map is not background, as booleans on `onto`."""
    if reader_name(path) == "itk":
        from vesselseg.io.slicer import read_union

        with naming(path):
            if union := read_union(Path(path)):
                return _on_grid(Scan(*union), onto).voxels
    return read_labels(path, onto=onto).voxels != 0


def count_classes(voxels: np.ndarray) -> dict[int, int]:
    """The voxel count of each class number but 0 that occurs, in rising order."""
    counts: Counter[int] = Counter()
    for piece in pieces(voxels):
        tally = np.bincount(piece[piece != 0])
        counts.update({int(value): int(tally[value]) for value in np.flatnonzero(tally)})
    return dict(sorted(counts.items()))


def _on_grid(scan: Scan, onto: Grid | None) -> Scan:
    return scan if onto is None else Scan(align(scan.voxels, scan.grid, onto, may_be_cropped=True), onto)


def _class_numbers(stored: np.ndarray, labels: Labels | None) -> np.ndarray:
    voxels, highest = _whole_numbers(stored)
    declared = set(labels.names.values()) if labels else set()
    if declared.issuperset(range(highest + 1)) or (labels is None and highest <= _FEW_CLASSES):
        return voxels
    counts = count_classes(voxels)
    classes = list(labels.foreground.values()) if labels else [1]
    if len(counts) == len(classes) == 1 and highest in _WHITE and highest not in declared:
        return (voxels != 0) * np.min_scalar_type(classes[0]).type(classes[0])
    undeclared = {value: count for value, count in counts.items() if value not in declared}
    if len(undeclared) > _FEW_CLASSES and _is_speckled(voxels, sum(counts.values())):
        raise InputError(_GREY)
    if labels and undeclared:
        found = ", ".join(f"{value} ({count} voxels)" for value, count in list(undeclared.items())[:8])
        raise InputError(
            f"It holds values that are not declared: {found}{', ...' if len(undeclared) > 8 else ''}. "
            f"Declared are {', '.join(map(str, sorted(declared)))}. Correct the file or the list of labels."
        )
    return voxels


def _whole_numbers(stored: np.ndarray) -> tuple[np.ndarray, int]:
    """The values in the smallest unsigned dtype that holds them, and the highest one."""
    lowest, highest = 0 if stored.dtype.kind == "u" else float(stored.min()), float(stored.max())
    if not (lowest >= -_ROUNDING and highest <= HIGHEST_CLASS):
        raise InputError(
            f"It holds values from {lowest:g} to {highest:g}, but class numbers go from 0 to "
            f"{HIGHEST_CLASS}. Check that image and label are not swapped."
        )
    dtype = np.min_scalar_type(round(highest))
    if stored.dtype.kind != "f":
        return stored.astype(dtype, copy=False), round(highest)
    voxels = np.empty_like(stored, dtype)
    for piece, target in zip(pieces(stored), pieces(voxels), strict=True):
        rounded = np.rint(piece)
        if np.abs(piece - rounded).max() > _ROUNDING:
            raise InputError(_GREY)
        target[:] = rounded
    return voxels, round(highest)


def _is_speckled(voxels: np.ndarray, labelled: int) -> bool:
    """Whether most values lie scattered, as grey values do, and not side by side, as a class does."""
    flat = voxels.ravel(order="F")
    step, start, samples = 1 + labelled // 100_000, 0, []
    for piece in pieces(flat):
        samples.append(start + np.flatnonzero(piece != 0)[::step].copy())
        start += piece.size
    sample = np.concatenate(samples)
    strides = np.cumprod([1, *voxels.shape[:2]])
    neighbours = flat.take(sample[:, None] + np.concatenate([strides, -strides]), mode="wrap")
    values = flat[sample]
    totals, alike = np.bincount(values), np.bincount(values, (neighbours == values[:, None]).mean(axis=1))
    return bool(np.median(alike[totals > 0] / totals[totals > 0]) < 0.25)
