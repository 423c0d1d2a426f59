"""Where voxels lie in the patient."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Spacing = tuple[float, ...]
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel grid. `affine` maps an array index (i, j, k) to RAS+ patient coordinates in mm."""

    shape: Shape
    affine: np.ndarray
    # The geometry fields as the source file stored them, units included. Only `vesselseg.io` looks inside.
    stored: Any = field(default=None, repr=False)

    @property
    def spacing(self) -> Spacing:
        """Voxel size along each array axis, in mm."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def voxel_volume(self) -> float:
        """In mm³, also on a sheared grid."""
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    @property
    def is_microscopic(self) -> bool:
        """Whether the voxels are finer than those of any clinical scan."""
        return min(self.spacing) < 0.05

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        """Patient coordinates (N, 3) of array indices (N, 3), which may be fractional."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def box_around(mask: np.ndarray, margin: int = 0) -> Box:
    """The smallest box that holds the mask, widened by `margin` voxels. The whole volume if it is empty."""
    used = [np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    return tuple(
        slice(max(along[0] - margin, 0), min(along[-1] + 1 + margin, size)) if along.size else slice(None)
        for along, size in zip(used, mask.shape, strict=True)
    )
