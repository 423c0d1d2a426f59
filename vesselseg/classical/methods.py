"""The HessNet paper's two ways to a vessel mask with no model."""

import numpy as np

from vesselseg.classical.angiogram import Angiogram
from vesselseg.classical.frangi import FULL
from vesselseg.classical.levels import otsu, sample
from vesselseg.geometry.pieces import Pieces

_FLAT = FULL // 100  # vesselness that the plain filter's threshold leaves out of account


def otsu_mask(scan: Angiogram) -> np.ndarray:
    """One threshold on the intensities."""
    return scan.confine(scan.volume > otsu(sample(scan.volume, scan.region)))


def frangi_mask(scan: Angiogram) -> np.ndarray:
    """Vesselness over Otsu's threshold, and what joins that at over half of it."""
    vesselness = scan.vesselness
    threshold = max(otsu(sample(vesselness, scan.confine(vesselness > _FLAT))), scan.faintest)
    pieces = Pieces(scan.confine(vesselness > threshold / 2))
    return pieces.mask(pieces.reach(vesselness, threshold))
