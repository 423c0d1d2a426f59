"""What a voxel means to a mask's topology, from its neighbourhood code (see `voxels.STEPS`).

Vessels are 26-connected and the background is 6-connected. Each test works on all 26 bits at once.
"""

from collections.abc import Callable

import numpy as np

from vesselseg.analysis.sparse.voxels import STEPS


def _bits(chosen: np.ndarray) -> np.uint32:
    return np.uint32((1 << np.flatnonzero(chosen)).sum())


_HALF = 14  # bits of a code that one table takes
_SHIFTS = np.array([9, 3, 1], np.uint32)  # from a bit to the next one along each axis
_MIDDLES = [_bits(STEPS[:, axis] == 0) for axis in range(3)]
_FACES, _EDGES, _CORNERS = (_bits(np.abs(STEPS).sum(axis=1) == order) for order in (1, 2, 3))


def _spreader(*, inward: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Spreads each bit by one step along every axis: away from the middle, and if `inward` also towards it.

    The bits spread each on their own, so two small tables hold the results for all codes.
    """
    lows = np.arange(2**_HALF, dtype=np.uint32)
    tables = np.array([lows, lows << _HALF])
    for shift, middle in zip(_SHIFTS, _MIDDLES, strict=True):
        inner = tables & middle
        tables |= inner << shift | inner >> shift | (tables << shift | tables >> shift) & middle * inward
    low, high = tables
    return lambda codes: low.take(codes & 2**_HALF - 1) | high.take(codes >> _HALF)


_contact = _spreader(inward=False)  # the faces, edges and corners of the voxel's cube that neighbours touch
_grow = _spreader(inward=True)


def contact_euler(codes: np.ndarray) -> np.ndarray:
    """The Euler number of the voxel's contact with its neighbours: 1 for a patch, 0 for a band."""
    contact = _contact(codes)
    return (np.bitwise_count(contact & (_CORNERS | _FACES)) - np.bitwise_count(contact & _EDGES)).view(
        np.int8
    )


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


def is_final(codes: np.ndarray) -> np.ndarray:
    """Whether the voxel has no neighbours, or just two that do not touch. No thinning can change that."""
    first = codes & -codes
    return (codes == 0) | (np.bitwise_count(codes) == 2) & (_grow(first) & codes == first)
