"""The gain of a scan from place to place, read from how bright its brightest vessels are."""

from itertools import combinations_with_replacement

import numpy as np

from vesselseg.geometry.grid import Shape
from vesselseg.geometry.resampling import filter_axis

# Chosen on shaded and blurred copies of head MRA, two-photon stacks and phantoms.
_WIDTH, _CELL = 32, 12  # in finest voxel sides
_ENVELOPE = 0.97  # the share of vessels below it. Thin ones are dimmer, being only partly blood.
_RIDGES = [0.0] + [0.005] * 3 + [0.3] * 6  # on the constant, the slopes and the curvatures
_MOST_GAIN = 2.0
# The less alike the brightest vessels are, the more of the envelope is their calibre and not the scanner.
_SCATTERS, _TRUST = (0.06, 0.2), (1.0, 0.4)


def find_shading(points: np.ndarray, heights: np.ndarray, shape: Shape, voxel: np.ndarray) -> np.ndarray:
    """Gains on a coarse grid over the scan, from the positive `heights` of vessels at `points` (N, 3)."""
    extent = np.multiply(shape, voxel)
    cells = np.ceil(extent / _CELL).astype(int)
    cell_of = np.ravel_multi_index(tuple((points * cells // shape).T), cells)
    centres = [(np.arange(count) + 0.5) * length / count for count, length in zip(cells, extent, strict=True)]
    logs = np.log(heights / np.quantile(heights, 0.75))
    field = _envelope(logs, cell_of, centres)
    scatter = np.ptp(np.quantile(logs - field[cell_of], [0.7, 0.9]))
    field = (field - np.median(field[cell_of])) * np.interp(scatter, _SCATTERS, _TRUST)
    return np.exp(field).clip(1 / _MOST_GAIN, _MOST_GAIN).reshape(cells).astype(np.float32)


def _envelope(values: np.ndarray, cell_of: np.ndarray, centres: list[np.ndarray]) -> np.ndarray:
    """Per cell, a quadric plus a smooth local term, fitted by reweighted least squares to a high quantile."""
    places = np.stack(np.meshgrid(*centres, indexing="ij")).reshape(3, -1)
    places = (places - places[:, cell_of].mean(axis=1, keepdims=True)) / _WIDTH
    curvatures = [first * second for first, second in combinations_with_replacement(places, 2)]
    terms = np.column_stack([np.ones(places.shape[1]), *places, *curvatures])
    kernels = [np.exp(-0.5 * ((at[:, None] - at) / _WIDTH) ** 2).astype(np.float32) for at in centres]

    def spread(shares: np.ndarray) -> np.ndarray:
        sums = np.bincount(cell_of, shares, len(terms)).reshape([len(at) for at in centres])
        for axis, kernel in enumerate(kernels):
            sums = filter_axis(sums, kernel, axis)
        return sums.ravel()

    field = np.zeros(len(terms))
    for _ in range(20):
        residuals = values - field[cell_of]
        weights = np.where(residuals > 0, _ENVELOPE, 1 - _ENVELOPE) / np.maximum(np.abs(residuals), 0.01)
        weights /= weights.mean()
        weighted = terms[cell_of].T * weights
        normal = weighted @ terms[cell_of] + np.diag(_RIDGES) * len(values)
        field = terms @ np.linalg.solve(normal, weighted @ values)
        support = spread(weights)
        field += spread(weights * (values - field[cell_of])) / (support + 0.05 * support.max())
    # Beyond the vessels only a plain slope brightens the scan further, or fat would come to look like blood.
    slope = terms[:, :4] @ np.linalg.lstsq(terms[cell_of, :4], field[cell_of], rcond=1e-2)[0]
    return np.maximum(field, np.minimum(slope, field[cell_of].min()))
