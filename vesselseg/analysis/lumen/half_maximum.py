"""Place a vessel's wall by the scan's grey values: halfway from the lumen's level to its surroundings'."""

from functools import cache

import numpy as np
from scipy.special import chndtr, chndtrinc

from vesselseg.analysis.sparse.rays import FAN, interpolate, voxel_size_in
from vesselseg.errors import InputError
from vesselseg.io.scans import Scan

# Tuned on the blurred tubes of benchmarks/measure.py, and on thick and thin masks of two brain MRAs.
_ROUNDS = 3  # each centres the fans and their profiles on the walls of the round before
_PROFILE = np.linspace(-1, 1, 15)  # where a ray is sampled about its wall, in spans
_SPAN_VOXELS, _SPAN_RADII = 3, 0.3  # a span is their sum
_STRAY_VOXELS, _STRAY_RADII = 1, 0.3  # a wall further than their sum from the mask's shape is a neighbour's
_LEAST_CONTRAST = 2  # median deviations of the surroundings
_LEAST_SEEN = 0.25  # of all sections: with fewer, the scan is not the mask's
_BLUR_QUANTILE = 0.25  # the scanner's blur shows in the sharper walls: slow flow and motion soften the others
_THINNEST = 0.8  # the radius, in standard deviations of the blur, under which all vessels look alike
_BATCH = 2048


def scan_walls(
    scan: Scan, centres: np.ndarray, planes: np.ndarray, mask_walls: np.ndarray, is_blind: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The distance (N, RAYS) in mm to the wall in each fan, for bright or dark vessels on any grid.

    Also gives each fan's contrast (N,), in median deviations of its surroundings. Where the scan shows no
    wall that is 0, and the wall of the mask stands in, moved as the others were. Last comes the standard
    deviation of the scan's blur, in voxels.

    A ray that `is_blind` (N, RAYS) runs straight on into another vessel, so it keeps the wall of the mask.
    """
    voxels = voxel_size_in(planes, scan.grid)
    shape, walls, centres = mask_walls, mask_walls, centres.copy()
    for _ in range(_ROUNDS):
        found, edges, contrasts = (
            np.concatenate(parts)
            for parts in zip(
                *(
                    _half_maxima(scan, *(rows[batch] for rows in (centres, planes, walls, voxels, is_blind)))
                    for batch in np.array_split(np.arange(len(walls)), len(walls) // _BATCH + 1)
                ),
                strict=True,
            )
        )
        is_seen = (contrasts * np.sign(np.median(contrasts)) > _LEAST_CONTRAST) & (edges > 0).all(axis=1)
        if is_seen.mean() < _LEAST_SEEN:
            raise InputError(
                "The scan shows no vessels where the mask has them. Check that the two belong together."
            )
        growth = edges[:, 1] - shape.mean(axis=1)
        growth[~is_seen] = np.median(growth[is_seen])
        expected = np.maximum(shape + growth[:, None], shape / 4)
        is_own = np.abs(found - expected) < _STRAY_VOXELS * voxels[:, None] + _STRAY_RADII * expected
        walls = np.where(is_blind, walls, np.where(is_own & is_seen[:, None], found, expected))
        shifts = 2 * (walls - walls.mean(axis=1, keepdims=True)) @ FAN / len(FAN)
        centres += np.einsum("ni,nij->nj", shifts, planes)
        walls = np.maximum(walls - shifts @ FAN.T, walls / 4)
    blur = np.quantile(_blur(edges[is_seen]) / voxels[is_seen], _BLUR_QUANTILE)
    apparent = np.sqrt((walls**2).mean(axis=1))
    return (
        walls * (_unblurred(apparent, blur * voxels) / apparent)[:, None],
        np.abs(contrasts) * is_seen,
        float(blur),
    )


def _half_maxima(
    scan: Scan,
    centres: np.ndarray,
    planes: np.ndarray,
    walls: np.ndarray,
    voxels: np.ndarray,
    is_blind: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Look for the walls near `walls` (N, RAYS).

    Gives where each ray falls to a half (N, RAYS), or NaN; where the fan's median profile falls to three
    quarters, a half and a quarter (N, 3); and the lumen's signed contrast over the noise around it (N,).
    """
    radii = walls.mean(axis=1)
    offsets = (_SPAN_VOXELS * voxels + _SPAN_RADII * radii)[:, None] * _PROFILE
    distances = (walls[..., None] + offsets[:, None]).clip(min=0)
    to_index = np.linalg.inv(scan.grid.affine[:3, :3]).T
    starts = ((centres - scan.grid.affine[:3, 3]) @ to_index).T[..., None, None]
    headings = np.moveaxis(FAN @ planes @ to_index, -1, 0)[..., None]
    values = interpolate(scan.voxels, starts + headings * distances)
    fans, rays = np.nonzero(is_blind)
    values[fans, rays] = values[fans, rays - len(FAN) // 2]  # the opposite wall stands in
    around = values[..., -2:].reshape(len(values), -1)
    background = np.median(around, axis=1)
    contrasts = values[..., 0].mean(axis=1) - background
    noise = np.median(np.abs(around - background[:, None]), axis=1)
    levels = (values - background[:, None, None]) / np.where(contrasts != 0, contrasts, np.inf)[:, None, None]
    profile, profile_distances = np.median(levels, axis=1), distances.mean(axis=1)
    edges = np.column_stack([_fall(profile, profile_distances, level) for level in (0.75, 0.5, 0.25)])
    return (
        _fall(levels, distances, 0.5),
        edges,
        contrasts / np.maximum(noise, 1e-3 * np.abs(contrasts) + 1e-30),
    )


def _fall(profiles: np.ndarray, distances: np.ndarray, level: float) -> np.ndarray:
    """The distance at which each profile (..., M) first falls through `level`, or NaN."""
    falls = (profiles[..., :-1] >= level) & (profiles[..., 1:] < level)
    pair = falls.argmax(axis=-1)[..., None] + [0, 1]
    (high, low), (near, far) = (
        np.moveaxis(np.take_along_axis(array, pair, axis=-1), -1, 0) for array in (profiles, distances)
    )
    return near + (far - near) * (high - level) / np.where(falls.any(axis=-1), high - low, np.nan)


@cache
def _blurred_discs() -> tuple[np.ndarray, np.ndarray]:
    """Radii (M,) of discs under a Gaussian blur of 1, and where (M, 3) they fall to 3/4, 1/2 and 1/4."""
    radii = np.geomspace(_THINNEST, 40, 40)[:, None]
    peaks = chndtr(radii**2, 2, 0)
    return radii[:, 0], np.sqrt(chndtrinc(radii**2, 2, peaks * [0.75, 0.5, 0.25]))


def _blur(edges: np.ndarray) -> np.ndarray:
    """The standard deviation (N,) in mm of the blur that gives each section's `edges` (N, 3)."""
    _, known = _blurred_discs()
    widths = known[:, 2] - known[:, 0]
    return (edges[:, 2] - edges[:, 0]) / np.interp(
        edges[:, 0] / edges[:, 2], known[:, 0] / known[:, 2], widths
    )


def _unblurred(apparent: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """True radii from those at half maximum. Blur widens a thin vessel, and narrows a wide one a little."""
    radii, known = _blurred_discs()
    return apparent * np.interp(apparent / blur, known[:, 1], radii / known[:, 1])
