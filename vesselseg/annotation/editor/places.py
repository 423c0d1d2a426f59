"""The places of a mask that are most worth checking."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import means_by, norm, ranks_by, unit
from vesselseg.analysis.sparse.voxels import FACE_STEPS, STEPS
from vesselseg.annotation.editor.branches import pieces_of
from vesselseg.annotation.editor.volume import Point, Volume
from vesselseg.annotation.selection.uncertainty import estimate_uncertainty
from vesselseg.geometry.grid import Grid

_OF_EACH_KIND = 40
_SAMPLE = 20_000
_APART = 6  # of the finest voxels, between two places
_MOST_THINNED = 400_000  # voxels; a larger mask is no tree, or would take seconds
_AHEAD = (2, 3.5, 5)  # of the finest voxels, beyond a vessel's end
_LEAST_CONTRAST = 0.5  # ahead of an end, as a share of that within it


class Place(NamedTuple):
    point: Point
    question: str


def find_places(volume: Volume, uncertain: Sequence[Place] = ()) -> list[Place]:
    """In turn: where a model is unsure, vessels that end where the scan goes on, and loose pieces.

    Parameters
    ----------
    volume : Volume
    uncertain : sequence of Place
        Where a model is unsure, if that is known already. Otherwise it comes from the volume's probabilities.

    Returns
    -------
    list of Place
        The most important first, and none beside another.
    """
    keys = volume.vessel_keys()
    kinds = [
        uncertain or _uncertain_places(volume, keys),
        _early_ends(volume, keys),
        _loose_pieces(volume, keys),
    ]
    size = np.array(volume.spacing) / min(volume.spacing)
    places: list[Place] = []
    for place in filter(None, chain(*zip_longest(*kinds))):
        if all(norm(np.subtract(place.point, other.point) * size) >= _APART for other in places):
            places.append(place)
    return places


def _uncertain_places(volume: Volume, keys: np.ndarray) -> list[Place]:
    if volume.probability is None:
        return []
    grid = Grid(volume.shape[::-1], np.diag([*volume.spacing[::-1], 1]))  # transposed, as scans are stored
    threshold = _threshold(volume, volume.probability, keys)
    uncertainty = estimate_uncertainty(volume.mask.T, volume.probability.T, threshold, grid)
    return [
        Place(place.voxel[::-1], f"The model is unsure: {place.question}") for place in uncertainty.places
    ]


def _threshold(volume: Volume, probability: np.ndarray, keys: np.ndarray) -> float:
    """The model's, which no file holds: the level that best tells the mask from the voxels that touch it."""
    keys = keys[:: len(keys) // _SAMPLE + 1]
    rim = volume.free(volume.keys_of((volume.points_of(keys)[:, None] + FACE_STEPS).reshape(-1, 3)))
    inside, outside = (np.bincount(probability.take(part), minlength=256) for part in (keys, rim))
    errors = np.cumsum(inside - outside)[:-1]  # less a constant, for a threshold just above each byte
    best = (np.flatnonzero(errors == errors.min()) + 0.5) / 255
    return float(best[np.abs(best - 0.5).argmin()])


def _loose_pieces(volume: Volume, keys: np.ndarray) -> list[Place]:
    """All but the largest, the larger first, each by its most central voxel."""
    points, pieces = volume.points_of(keys), pieces_of(volume, keys)
    sizes = np.bincount(pieces)
    chosen = np.argsort(-sizes, kind="stable")[1 : _OF_EACH_KIND + 1]
    listed = np.isin(pieces, chosen)
    points, pieces = points[listed], pieces[listed]
    central = ranks_by(pieces, norm(points - means_by(pieces, points, len(sizes))[pieces])) == 0
    middles = dict(zip(pieces[central].tolist(), points[central].tolist(), strict=True))
    return [
        Place(tuple(middles[piece]), "A loose piece: is it false, or not yet joined?") for piece in chosen
    ]


def _early_ends(volume: Volume, keys: np.ndarray) -> list[Place]:
    """Free ends beyond which the scan stays as bright as a vessel, where the mask has none."""
    if not 0 < len(keys) <= _MOST_THINNED or not len(volume.samples[1]):
        return []
    graph, voxel = volume.centrelines(volume.points_of(keys)), min(volume.spacing)
    arms = graph.arms(np.flatnonzero((graph.degrees == 1) & np.repeat(graph.lengths > 4 * voxel, 2)))
    if not len(arms):
        return []
    tips, radii = arms.points[arms.firsts], arms.mean_radii
    tissue = np.median(_values(volume, tips[:, None] + STEPS * (radii[:, None, None] + 3 * voxel)), axis=1)
    within = _values(volume, arms.along(np.arange(len(arms)), radii + 2 * voxel)[0]) - tissue
    ahead = _contrast_ahead(volume, arms, tissue)
    order = np.argsort(-ahead * np.sqrt(radii))
    order = order[(ahead > _LEAST_CONTRAST * np.abs(within))[order]][:_OF_EACH_KIND]
    points = np.rint(tips[order] / volume.spacing).astype(int).tolist()
    return [Place(tuple(point), "A vessel ends here: does it go on?") for point in points]


def _contrast_ahead(volume: Volume, arms: Graph, tissue: np.ndarray) -> np.ndarray:
    """For each arm, the weakest contrast along the best unmarked line of a fan from its start."""
    voxel, radii = min(volume.spacing), arms.mean_radii
    fans = unit(arms.headings(radii + 4 * voxel)[:, None] + 0.4 * STEPS)
    distances = radii[:, None] + voxel * np.array(_AHEAD)
    places = arms.points[arms.firsts, None, None] + fans[:, :, None] * distances[:, None, :, None]
    contrasts = _values(volume, places) - tissue[:, None, None]
    indices = np.rint(places / volume.spacing).astype(int)
    clipped = indices.clip(0, np.subtract(volume.shape, 1))
    keys = volume.keys_of(clipped.reshape(-1, 3)).reshape(contrasts.shape)
    is_free = np.isin(keys, volume.free(keys.ravel())) & (clipped == indices).all(axis=-1)
    return np.where(is_free, contrasts, 0).min(axis=2).max(axis=1)


def _values(volume: Volume, places: np.ndarray) -> np.ndarray:
    """The scan at places (..., 3) in mm, with vessels made bright."""
    indices = np.moveaxis(places / volume.spacing, -1, 0)
    return volume.polarity * map_coordinates(volume.scan, indices, np.float32, order=1, mode="nearest")
