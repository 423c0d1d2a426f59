"""What a voxel means to a mask's topology, from its neighbourhood code (see `voxels.STEPS`).

Vessels are 26-connected and the background is 6-connected. Each test works on all 26 bits at once.
"""

import numpy as np

from vesselseg.analysis.voxels import STEPS


def _bits(chosen: np.ndarray) -> np.uint32:
    return np.uint32((1 << np.flatnonzero(chosen)).sum())


_SHIFTS = np.array([9, 3, 1], np.uint32)  # from a bit to the next one along each axis
_MIDDLES = [_bits(STEPS[:, axis] == 0) for axis in range(3)]
_FACES, _EDGES, _CORNERS = (_bits(np.abs(STEPS).sum(axis=1) == order) for order in (1, 2, 3))


def _contact(codes: np.ndarray) -> np.ndarray:
    """The faces, edges and corners of the voxel's cube that its neighbours touch."""
    for shift, middle in zip(_SHIFTS, _MIDDLES, strict=True):
        inner = codes & middle
        codes = codes | inner << shift | inner >> shift
    return codes


def _grow(codes: np.ndarray) -> np.ndarray:
    """Dilate by one voxel, inside the neighbourhood."""
    for shift, middle in zip(_SHIFTS, _MIDDLES, strict=True):
        inner = codes & middle
        codes = codes | inner << shift | inner >> shift | (codes << shift | codes >> shift) & middle
    return codes


def contact_euler(codes: np.ndarray) -> np.ndarray:
    """The Euler number of the voxel's contact with its neighbours: 1 for a patch, 0 for a band."""
    contact = _contact(codes)
    corners, edges, faces = (np.bitwise_count(contact & kind) for kind in (_CORNERS, _EDGES, _FACES))
    return (corners + faces).astype(np.int8) - edges.astype(np.int8)


def neighbours_connect(codes: np.ndarray) -> np.ndarray:
    """Whether the neighbours are at most one piece without the voxel."""
    reached = codes & -codes
    while True:
        grown = _grow(_grow(reached) & codes) & codes
        if ((grown == codes) | (grown == reached)).all():
            return grown == codes
        reached = grown


def is_simple(codes: np.ndarray) -> np.ndarray:
    """Whether removing the voxel leaves all pieces, loops and cavities as they are."""
    simple = contact_euler(codes) == 1
    simple[simple] = neighbours_connect(codes[simple])
    return simple


def is_removable(codes: np.ndarray) -> np.ndarray:
    """Whether the voxel is simple and not the end of a line."""
    return is_simple(codes) & (np.bitwise_count(codes) > 1)
