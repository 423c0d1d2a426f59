"""The planning rules. Each method makes one choice and says why."""

from collections.abc import Iterable
from math import prod

import numpy as np

from vesselseg.io.json_files import validate
from vesselseg.io.modality import is_ct
from vesselseg.planners.fingerprint import AIR_HU, Distribution, Fingerprint, typical
from vesselseg.planners.plan import Augmentation, Context, Levels, NetworkPlan, PerScan, Plan, Window
from vesselseg.planners.topology import plan_levels, plan_patch

_TOLERANCE = 1.25
_FRAGILE_RADIUS = 1.5  # in voxels: thinner vessels break when they are resampled
_AMPLE_RADIUS = 4.0  # in voxels: a finer grid only costs time
_LOCAL_PATCH, _CONTEXT_PATCH = 48**3, 64**3
_COARSE_VOXELS_ACROSS = 100
_VOXELS_PER_STEP = 3 * 48**3
_EVEN, _UNEVEN = 0.15, 0.5  # see `Intensities.unevenness`


def _triple(values: Iterable[float]) -> str:
    return " × ".join(f"{value:.4g}" for value in values)


class VesselPlanner:
    """Turns a fingerprint into a plan. A plug-in overrides the choices that it makes otherwise."""

    def __init__(self, fingerprint: Fingerprint) -> None:
        self.fingerprint = fingerprint
        self.cases = fingerprint.with_vessels()
        self.radius = typical([case.radius_mm for case in self.cases])
        self.reasons: dict[str, str] = {}

    def plan(self) -> Plan:
        spacing = self.spacing()
        extents = [np.multiply(case.shape, case.spacing_mm) for case in self.cases]
        # The lower quartile, so that few patches hang over the edge of a scan.
        shape = np.maximum(np.percentile(extents, 25, axis=0) / spacing, 1).round().astype(int).tolist()
        context = self.needs_context(spacing)
        network = self.network(spacing, shape, context)
        patch = plan_patch(spacing, shape, network.levels, _CONTEXT_PATCH if context else _LOCAL_PATCH)
        self.reasons["patch_size"] = (
            f"{_triple(patch)} voxels: near a cube in the patient, within scans of about {_triple(shape)}."
        )
        choices = {
            "channels": self.fingerprint.channels,
            "labels": self.fingerprint.labels,
            "preprocessing": {
                "spacing_mm": spacing,
                "tolerance": self.tolerance(),
                "normalization": self.normalization(),
                "half_filled_slices": True,
            },
            "patch_size": patch,
            "batch_size": self.batch_size(patch),
            "mirror_axes": self.mirror_axes(),
            "network": network,
            "context": self.context(spacing, shape) if self.look_alikes() else None,
            "augmentation": self.augmentation(),
            "reasons": self.reasons,
        }
        return validate(Plan, choices, f"The plan of {type(self).__name__}")

    def spacing(self) -> list[float]:
        spacings = np.array([case.spacing_mm for case in self.cases])
        median = np.median(spacings, axis=0)
        thin = self.radius.p10
        spacing, why = median, "the median, which resolves them"
        if thin > _AMPLE_RADIUS * median.min():
            spacing, why = (
                np.maximum(median, thin / _AMPLE_RADIUS),
                "coarser than the median, as they are wide",
            )
        elif thin < _FRAGILE_RADIUS * median.max():
            finest = np.percentile(spacings, 10, axis=0, method="lower")
            protective = np.clip(finest * (_TOLERANCE - 0.01), median / 1.5, median)
            spacing = np.where(thin < _FRAGILE_RADIUS * median, protective, median)
            why = "they span few voxels, so the spacing stays near that of the finer scans"
        self.reasons["spacing_mm"] = (
            f"{_triple(spacing)} mm. Thin vessels have a radius of {thin:.3g} mm: {why}."
        )
        return [float(f"{step:.4g}") for step in spacing]

    def tolerance(self) -> list[float]:
        self.reasons["tolerance"] = (
            f"An axis within a factor of {_TOLERANCE} of the spacing stays on its own grid, because"
            " resampling breaks thin vessels. Training varies the scale by at least as much."
        )
        return [_TOLERANCE] * 3

    def normalization(self) -> list[Levels | PerScan | Window]:
        chosen: list[Levels | PerScan | Window] = []
        reasons = []
        for index, name in enumerate(self.fingerprint.channels):
            if is_ct(name):
                window = self._window(index)
                chosen.append(window)
                reasons.append(
                    f"{name}: one window for all scans, {window.low:.0f} to {window.high:.0f} HU,"
                    " which holds the vessels and the tissue around them."
                )
            else:
                vessels, around = self._vessels_and_surroundings(index)
                chosen.append(Levels(dark_vessels=vessels.mean < around.mean))
                reasons.append(
                    f"{name}: by each scan's own levels of tissue and blood, as it has no absolute scale."
                    f" Its vessels are {'dark' if vessels.mean < around.mean else 'bright'}."
                )
        self.reasons["normalization"] = " ".join(reasons)
        return chosen

    def _vessels_and_surroundings(self, channel: int) -> tuple[Distribution, Distribution]:
        cases = [case.intensities[channel] for case in self.cases]
        return typical([case.vessels for case in cases]), typical([case.surroundings for case in cases])

    def _window(self, channel: int) -> Window:
        vessels, around = self._vessels_and_surroundings(channel)
        contrast = max(abs(vessels.median - around.median), vessels.std, 1)
        # Air and bone beside a vessel must not shrink the differences between soft tissues.
        std = float(np.clip(around.std, contrast / 8, contrast / 3))
        low = max(min(vessels.p00_5, around.p10) - contrast, AIR_HU)
        high = max(vessels.p99_5, around.p90) + contrast
        return Window(low=round(low), high=round(high), mean=round(around.median), std=float(f"{std:.3g}"))

    def look_alikes(self) -> list[str]:
        """Why something else than a class's own vessels may look just like them."""
        causes = {
            "several classes must be told apart": len(self.fingerprint.labels.foreground) > 1,
            "bone and other vessels look like the target in CT": any(map(is_ct, self.fingerprint.channels)),
        }
        return [cause for cause, holds in causes.items() if holds]

    def needs_context(self, spacing: list[float]) -> bool:
        """Whether a voxel's class depends on more than what lies right around it."""
        found = self.look_alikes()
        if self.radius.p90 > 16 * min(spacing):
            found.append("the trunks are wider than a shallow network sees")
        self.reasons["depth"] = (
            f"4 levels, since {' and '.join(found)}."
            if found
            else "3 levels: one class of slender vessels needs little context."
        )
        return bool(found)

    def network(self, spacing: list[float], shape: list[int], context: bool) -> NetworkPlan:
        self.reasons["norm"] = (
            "Batch norm: it costs nothing in prediction, and tiles then give the result of the whole scan."
        )
        return NetworkPlan(
            norm="batch", levels=plan_levels(spacing, shape, 4 if context else 3), local_contrast=True
        )

    def context(self, spacing: list[float], shape: list[int]) -> Context | None:
        """A coarse network whose patches span about half of the scan, unless a fine patch does already."""
        step = prod(np.multiply(spacing, shape)) ** (1 / 3) / _COARSE_VOXELS_ACROSS
        factor = 2 ** np.log2(step / np.array(spacing)).round().clip(0, 3).astype(int)
        if factor.prod() < 4:
            return None
        coarse_spacing, coarse_shape = (
            (factor * spacing).tolist(),
            np.ceil(shape / factor).astype(int).tolist(),
        )
        levels = plan_levels(coarse_spacing, coarse_shape, 4)
        patch = plan_patch(coarse_spacing, coarse_shape, levels, _CONTEXT_PATCH)
        self.reasons["context"] = (
            f"A second network sees {_triple(np.multiply(patch, coarse_spacing).round())} mm at once,"
            " at a coarse spacing, to tell the labelled tree from organs and other vessels."
        )
        network = NetworkPlan(norm="batch", levels=levels, local_contrast=True)
        return Context(factor=factor.tolist(), patch_size=(patch[0], patch[1], patch[2]), network=network)

    def augmentation(self) -> Augmentation:
        """Vessels that are uneven within a scan will also differ from scan to scan."""
        by_case = [[channel.unevenness() for channel in case.intensities] for case in self.cases]
        unevenness = np.median(by_case, axis=0).min()
        mild = Augmentation(scale_range=_TOLERANCE, contrast_range=0.1)

        def up_to(most: float, least: float) -> float:
            return round(float(np.interp(unevenness, [_EVEN, _UNEVEN], [least, most])), 2)

        # Size helps to tell vessels from their look-alikes, and Hounsfield units are absolute.
        is_absolute = any(map(is_ct, self.fingerprint.channels))
        chosen = Augmentation(
            warped_patches=up_to(0.8, mild.warped_patches),
            scale_range=up_to(1.5 if self.look_alikes() else 3, mild.scale_range),
            contrast_range=mild.contrast_range if is_absolute else up_to(0.5, mild.contrast_range),
            enhancement_range=0.55 if is_absolute else 0.0,
            saturated_patches=0.0 if is_absolute else up_to(0.2, 0.65),
            noise_range=0.55 if is_absolute else up_to(0.3, 0.55),  # faint vessels must stay visible
        )
        gain = np.exp(max(chosen.contrast_range, chosen.enhancement_range))
        self.reasons["augmentation"] = (
            f"The vessels' brightness varies by {unevenness:.0%} of their contrast: "
            + (
                "so little that it marks their edges, which strong changes would blur."
                if unevenness <= _EVEN and not is_absolute
                else f"other scans will differ too, so sizes are varied by up to {chosen.scale_range:g}×,"
                f" and contrast by up to {gain:.2g}×."
            )
        )
        return chosen

    def batch_size(self, patch: list[int]) -> int:
        size = int(np.clip(round(_VOXELS_PER_STEP / prod(patch)), 2, 16))
        self.reasons["batch_size"] = (
            f"{size} on a CPU, where many small steps learn fastest; a GPU takes 4× that."
        )
        return size

    def mirror_axes(self) -> list[int]:
        labels = self.fingerprint.labels
        if labels.sided or len(labels.foreground) > 1:
            self.reasons["mirror_axes"] = "None: a mirror image could turn one class into another."
            return []
        self.reasons["mirror_axes"] = "All: a mirrored vessel is still a vessel."
        return [0, 1, 2]
