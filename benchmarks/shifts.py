"""One labelled scan as other sites would deliver it. Arrays are (x, y, z), and values 0 to 255."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from vesselseg.geometry.resampling import filter_axis, linear_weights, resample


@dataclass(frozen=True)
class Form:
    scan: np.ndarray
    label: np.ndarray
    spacing: np.ndarray

    def changed(self, scan: np.ndarray) -> Form:
        return replace(self, scan=scan.astype(np.float32))

    def cut(self, box: tuple[slice, ...]) -> Form:
        return Form(self.scan[box], self.label[box], self.spacing)

    def axes(self) -> tuple[np.ndarray, ...]:
        return np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in self.scan.shape))


def slab_box(form: Form) -> tuple[slice, ...]:
    return (slice(None), slice(None), _about_the_vessels(form, (0, 0, 30), (0, 0, 50))[2])


def crop_box(form: Form) -> tuple[slice, ...]:
    return _about_the_vessels(form, (60, 55, 30), (60, 55, 40))


def _about_the_vessels(form: Form, before: tuple, after: tuple) -> tuple[slice, ...]:
    middle = np.median(np.argwhere(form.label), axis=0).astype(int)
    return tuple(map(slice, np.maximum(middle - before, 0), middle + after, strict=True))


PADDING = ((70, 70), (70, 70), (0, 0))


def inside_the_skull(form: Form) -> np.ndarray:
    """What lies over 14 mm below the skin."""
    head = ndimage.binary_fill_holes(ndimage.gaussian_filter(form.scan[::2, ::2, ::2], 2) > 25)
    deep = ndimage.distance_transform_edt(head) > 11
    return deep[np.ix_(*(np.arange(size) // 2 for size in form.scan.shape))]


def stripped(form: Form) -> Form:
    brain = inside_the_skull(form)
    return Form(form.scan * brain, form.label & brain, form.spacing)


def noisy(form: Form, sigma: float = 14) -> Form:
    noise = sigma * np.random.default_rng(1).standard_normal((2, *form.scan.shape), np.float32)
    return form.changed(np.hypot(form.scan + noise[0], noise[1]))


def smoothed(form: Form, sigma: float = 0.7) -> Form:
    return form.changed(ndimage.gaussian_filter(form.scan, sigma))


def thick_slices(form: Form) -> Form:
    lower, upper = form.cut(np.s_[:, :, :-1:2]), form.cut(np.s_[:, :, 1::2])
    return Form((lower.scan + upper.scan) / 2, lower.label | upper.label, form.spacing * [1, 1, 2])


def regridded(form: Form, factor: float) -> Form:
    shape = np.round(np.divide(form.scan.shape, factor)).astype(int)
    scan = form.scan
    for axis, size in enumerate(shape):
        scan = filter_axis(scan, linear_weights(scan.shape[axis], size), axis)
    return Form(scan, resample(form.label, shape) >= 0.5, form.spacing * form.scan.shape / shape)


def coil_shading(form: Form) -> Form:
    x, y, z = form.axes()
    return form.changed(form.scan * (0.75 + 0.55 * (x**2 + y**2) + 0.1 * z))


def bands(form: Form) -> Form:
    return form.changed(form.scan * (1.1 - 0.25 * (np.arange(form.scan.shape[2]) % 40) / 40))


def motion(form: Form) -> Form:
    ghosts = np.roll(form.scan, 3, 1) + np.roll(form.scan, -17, 1)
    return form.changed(0.84 * form.scan + 0.08 * ghosts)


def tone_curve(power: float) -> Callable[[Form], Form]:
    return lambda form: form.changed(255 * (form.scan / 255) ** power)


FORMS: dict[str, Callable[[Form], Form]] = {
    "plain": lambda form: form,
    "slab": lambda form: form.cut(slab_box(form)),
    "crop": lambda form: form.cut(crop_box(form)),
    "padded": lambda form: Form(np.pad(form.scan, PADDING), np.pad(form.label, PADDING), form.spacing),
    "stripped": stripped,
    "bias": lambda form: form.changed(form.scan * np.exp(0.35 * form.axes()[1] + 0.2 * form.axes()[2])),
    "darker_tissue": tone_curve(1.4),
    "brighter_tissue": tone_curve(0.75),
    "noisy": noisy,
    "thick_slices": thick_slices,
    "coil_shading": coil_shading,
    "bands": bands,
    "finer": lambda form: regridded(form, 0.83),
    "coarser": lambda form: regridded(form, 1.4),
    "smoothed": smoothed,
    "motion": motion,
    "combined": lambda form: noisy(smoothed(tone_curve(1.2)(coil_shading(form)), 0.55), 12),
    "offset": lambda form: form.changed(3 * form.scan + 1000),
}
