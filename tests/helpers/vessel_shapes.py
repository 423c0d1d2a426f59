"""Masks of analytic vessels, whose length, radius and branching are known exactly."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from vesselseg.analysis.measurements.tables import measure_mask
from vesselseg.analysis.mesh import facet_normals, surface_mesh
from vesselseg.analysis.sparse.arrays import dot, norm, unit
from vesselseg.geometry.grid import Grid

AXES = {
    "isotropic": np.eye(3),
    "anisotropic": np.diag([0.6, 0.6, 1.5]),
    "oblique": Rotation.from_rotvec([0.4, -0.7, 0.3]).as_matrix() @ np.diag([-0.7, 0.8, 1.2]),
    "sheared": np.array([[0.8, 0, 0], [0, 0.8, 0.45], [0, 0, 1.0]]),
}


@dataclass
class Tube:
    """A ball swept along a curve (N, 3), in mm. A `flat` tube is cut off where the curve ends."""

    curve: np.ndarray
    radius: float
    label: int = 1
    flat: bool = False

    @property
    def length(self):
        return np.linalg.norm(np.diff(self.curve, axis=0), axis=1).sum()

    @property
    def tortuosity(self):
        return self.length / np.linalg.norm(self.curve[-1] - self.curve[0])


def line(start, end):
    return np.linspace(start, end, 400)


def helix(radius, pitch, turns):
    angle = np.linspace(0, 2 * np.pi * turns, 800)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), pitch * angle / (2 * np.pi)], axis=1)


def ring(radius):
    return helix(radius, 0, 1)


def fork(angle, radii=(3, 2.4, 2.4), arm=40):
    """A trunk and two arms that meet at the origin, `angle` degrees apart."""
    across, along = arm * np.sin(np.radians(angle / 2)), arm * np.cos(np.radians(angle / 2))
    tips = [(0, -arm, 0), (across, along, 0), (-across, along, 0)]
    return [Tube(line((0, 0, 0), tip), radius) for tip, radius in zip(tips, radii, strict=True)]


def companions(first, second, overlap=0.1):
    """Two classes of these radii, side by side. Their axes are closer than touching needs, by that share."""
    shift = np.array([0, (1 - overlap) * (first + second), 0])
    return [Tube(STRAIGHT, first), Tube(STRAIGHT + shift, second, label=2)]


def turned(tubes, seed):
    """The same tubes at a random place and angle."""
    random = np.random.default_rng(seed)
    rotation, shift = Rotation.from_quat(random.normal(size=4)), random.uniform(-30, 30, 3)
    return [replace(tube, curve=rotation.apply(tube.curve) + shift) for tube in tubes]


def draw(tubes, axes=AXES["isotropic"]):
    """A label map and its grid, whose voxel edges are the columns of `axes`."""
    inverse = np.linalg.inv(axes)
    indices = np.concatenate([tube.curve for tube in tubes]) @ inverse.T
    widest = max(tube.radius for tube in tubes)
    margin = widest * np.linalg.norm(inverse, axis=1) + 3
    first = np.floor(indices.min(axis=0) - margin)
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes, axes @ first
    grid = Grid(tuple((indices.max(axis=0) + margin - first).astype(int).tolist()), affine)
    near = np.zeros(grid.shape, bool)
    near[tuple(np.rint(indices - first).astype(int).T)] = True
    points = np.argwhere(ndimage.maximum_filter(near, (2 * margin - 2).astype(int)))
    labels = np.zeros(grid.shape, np.uint8)
    for tube in tubes:
        _, nearest = KDTree(tube.curve).query(grid.to_patient(points), distance_upper_bound=tube.radius)
        labels[tuple(points[(nearest >= tube.flat) & (nearest < len(tube.curve) - tube.flat)].T)] = tube.label
    return labels, grid


def blobs(seed, shape=(14, 15, 16)):
    """A random mask with many pieces, loops and cavities."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=shape), random.uniform(0.3, 1.6))
    return field > np.quantile(field, random.uniform(0.3, 0.9))


COUNTS = ["segments", "branch_points", "end_points", "loops", "pieces"]
STRAIGHT = line((0, 0, 0), (60, 0, 0))
# The tubes, widest first, and their COUNTS.
SHAPES = {
    "thin tube": ([Tube(STRAIGHT, 1.2)], [1, 0, 2, 0, 1]),
    "thick tube": ([Tube(STRAIGHT, 5)], [1, 0, 2, 0, 1]),
    "cut tube": ([Tube(STRAIGHT, 4, flat=True)], [1, 0, 2, 0, 1]),
    "helix": ([Tube(helix(10, 12, 2), 2)], [1, 0, 2, 0, 1]),
    "ring": ([Tube(ring(14), 2.5)], [1, 0, 0, 1, 1]),
    "narrow fork": (fork(45, arm=50), [3, 1, 3, 0, 1]),
    "wide fork": (fork(110, arm=50), [3, 1, 3, 0, 1]),
}


def shape_counts(measurement):
    return [measurement.summary[name] for name in COUNTS]


@dataclass
class Pipe:
    """A straight vessel along x with flat ends, in mm. Its `radius` is a number or a function of x.

    `flatness` is its width over its height, `shift` a function that moves its axis along y, and `bore` the
    radius of a hollow inside it.
    """

    radius: object
    length: float = 40
    flatness: float = 1
    shift: object = None
    bore: float = 0

    def radii(self, x):
        return self.radius(x) if callable(self.radius) else np.full_like(x, self.radius)

    def holds(self, places):
        x, y, z = np.moveaxis(places, -1, 0)
        y = y - self.shift(x) if self.shift else y
        distances = np.sqrt(y**2 / self.flatness + z**2 * self.flatness)
        return (np.abs(x) <= self.length / 2) & (distances <= self.radii(x)) & (distances >= self.bore)

    def draw(self, axes=AXES["isotropic"], seed=0, *, turn=True):
        """Its mask and grid. It keeps its place in the patient, and the grid moves and turns at random."""
        random = np.random.default_rng(seed)
        if turn:
            axes = Rotation.from_quat(random.normal(size=4)).as_matrix() @ axes
        width = self.radii(np.linspace(-0.5, 0.5, 99) * self.length).max() * self.flatness**0.5
        inverse = np.linalg.inv(axes)
        half = np.abs(inverse[:, 0]) * self.length / 2 + np.linalg.norm(inverse[:, 1:], axis=1) * width + 5
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = axes, -axes @ (half + random.random(3))
        grid = Grid(tuple((2 * half + 2).astype(int).tolist()), affine)
        return self.holds(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))).astype(np.uint8), grid

    def image(self, grid, blur=0.6, noise=0.04):
        """A scan with 1 inside and 0 outside, with partial volume, a `blur` in voxels and noise."""
        near = ndimage.binary_dilation(
            self.holds(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))), iterations=2
        )
        parts = (np.argwhere(np.ones((3, 3, 3))) - 1) / 3
        shares = np.zeros(grid.shape)
        shares[near] = self.holds(grid.to_patient(np.argwhere(near)[:, None] + parts)).mean(axis=1)
        return ndimage.gaussian_filter(shares, blur) + np.random.default_rng(0).normal(0, noise, grid.shape)


def bump(x, length, place=0):
    """1 at `place`, and falling as a squared cosine to 0 over a whole `length`."""
    return np.cos(np.pi * np.clip((x - place) / length, -0.5, 0.5)) ** 2


def narrowed(radius, percent, length, *, taper=0, eccentric=False, place=0):
    """A pipe with a stenosis, or a widening if `percent` is negative. It loses `taper` of its radius a mm."""

    def loss(x):
        return radius * percent / 100 * bump(x, length, place)

    return Pipe(
        lambda x: (radius - loss(x)) * (1 - taper * x),
        max(40, 2.5 * length),
        shift=loss if eccentric else None,
    )


def horn(widest, power=4):
    return Pipe(lambda x: 1.5 + (widest - 1.5) * (x / 30 + 0.5) ** power, 30)


def trunk(*radii):
    """Stretches of 25 mm along x, with a thin side branch wherever two meet."""
    stretches = [
        Tube(line((25 * n, 0, 0), (25 * n + 25, 0, 0)), radius, flat=True) for n, radius in enumerate(radii)
    ]
    return stretches + [Tube(line((25 * n, 0, 0), (25 * n, 15, 0)), 1) for n in range(1, len(radii))]


def end_errors(radius, flat, axes, seed):
    """How far each end point of a straight tube lies beyond the true one, in mm along the axis."""
    (tube,) = turned([Tube(line((0, 0, 0), (24, 0, 0)), radius, flat=flat)], seed)
    ends = measured([tube], axes).nodes[["x_mm", "y_mm", "z_mm"]].to_numpy()
    return np.abs((ends - tube.curve.mean(axis=0)) @ unit(tube.curve[-1] - tube.curve[0])) - 12


def aorta(radius, length):
    """A trunk 25 mm wide, with a branch that ends `length` beyond its wall."""
    branch = line((30, 0, 0), (30, 12.5 + length, 0))
    return [Tube(STRAIGHT, 12.5, flat=True), Tube(branch, radius, flat=True)]


CLINICAL_AXES = {"isotropic": 0.5 * np.eye(3), "anisotropic": np.diag([0.4, 0.4, 0.8])}


def measured(shape, axes=AXES["isotropic"], seed=0, **options):
    """The measurement of a `Pipe` on a grid turned by `seed`, or of a list of tubes as they lie."""
    mask, grid = shape.draw(axes, seed) if isinstance(shape, Pipe) else draw(shape, axes)
    return measure_mask(mask, grid.affine, **options)


def surface_errors(tilt, radius=4, thickness=2.5):
    """Of a tube at `tilt` degrees to thick slices: its normals' error in degrees, and its relative area."""
    way = Rotation.from_euler("yz", [-tilt, 37], degrees=True).apply([1, 0, 0])
    vertices, triangles = surface_mesh(
        *draw([Tube(line(-20 * way, 20 * way), radius)], np.diag([0.5, 0.5, thickness]))
    )
    centres = vertices[triangles].mean(axis=1)
    is_inner = np.abs(centres @ way) < 15
    normals, outward = (
        facet_normals(vertices, triangles)[is_inner],
        (centres - np.outer(centres @ way, way))[is_inner],
    )
    errors = np.degrees(np.arccos(dot(unit(normals), unit(outward)).clip(-1, 1)))
    return np.average(errors, weights=norm(normals)), norm(normals).sum() / 2 / (60 * np.pi * radius)
