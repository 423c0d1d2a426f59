"""The steps from probabilities to a mask. Each holds its action, search range and rule for ensembles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from statistics import median, median_low
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Spacing
from vesselseg.geometry.pieces import Pieces
from vesselseg.planners.plan import Record
from vesselseg.postprocessing.segmentation import CERTAIN, Segmentation

Probability = Annotated[float, Field(gt=0, lt=1)]

_MOST_LABEL_LOST = 0.02  # the share of the labels' own volume that a filter may be able to remove


@dataclass(frozen=True)
class LabelPieces:
    """The labels that calibration sees, which bound what it may try."""

    sizes: Sequence[np.ndarray]  # per case, the voxels of each connected piece
    spacing: Spacing
    one_tree_among_others: bool  # whether the scans hold vessels that are not to be marked


def _milder_median(limits: Sequence[Any]) -> Any:
    """The upper median of limits, of which None is the highest."""
    return sorted(limits, key=lambda limit: limit or np.inf)[len(limits) // 2]


class Step:
    """A step is skipped while its setting is None, 0 or empty."""

    least_score = -np.inf  # calibration tries it only on a mask that scores this well
    least_gain = 0.002  # and keeps it only for this gain in score. A smaller one is noise.

    def apply(self, found: Segmentation, setting: Any, settings: Any) -> Segmentation:
        raise NotImplementedError

    def describe(self, setting: Any) -> str:
        raise NotImplementedError

    def is_useful(self, settings: Any) -> bool:
        """Whether it can change a mask, given the other steps' settings."""
        return True

    def candidates(self, labels: LabelPieces) -> Sequence[Any]:
        """The settings that calibration tries."""
        return ()

    def for_ensemble(self, members: Sequence[Any]) -> Any:
        """The lower median: an ensemble leaves fewer faults than its members do."""
        return median_low(member or 0 for member in members) or None


class Threshold(Step):
    def apply(self, found: Segmentation, setting: float, settings: Any) -> Segmentation:
        probabilities = found.probabilities
        pieces = probabilities.pieces_above(setting)
        return Segmentation(probabilities, pieces, pieces.sizes > 0, probabilities.classes)

    def describe(self, setting: float) -> str:
        return f"threshold {setting:g}"

    def candidates(self, labels: LabelPieces) -> Sequence[float]:
        return (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)

    def for_ensemble(self, members: Sequence[float]) -> float:
        return median(members)


class Hysteresis(Step):
    """A piece must reach this probability somewhere."""

    def apply(self, found: Segmentation, setting: float, settings: Any) -> Segmentation:
        return found.keeping(found.pieces.reach(found.probabilities.confidence, int(setting * CERTAIN)))

    def describe(self, setting: float) -> str:
        return f"pieces must reach {setting:g}"

    def candidates(self, labels: LabelPieces) -> Sequence[float]:
        return (0.9, 0.98)


class DoubtfulPieces(Step):
    """A piece's mean probability may lie only this far below that of the surest quarter of the mask.

    Fat and bone come out as large pieces that are sure here and there, but doubtful as a whole.
    """

    usual = 0.08  # chosen for HessNet, on the shifted heads of benchmarks/robustness.py

    def apply(self, found: Segmentation, setting: float, settings: Any) -> Segmentation:
        sizes = found.pieces.sizes
        if not len(sizes):
            return found
        means = found.pieces.total(found.probabilities.confidence) / (CERTAIN * sizes)
        surest = np.quantile(means, 0.75, weights=sizes, method="inverted_cdf")
        return found.keeping(means >= surest - setting)

    def describe(self, setting: float) -> str:
        return f"pieces whose mean probability lies {setting:g} below the surest ones' are dropped"

    def candidates(self, labels: LabelPieces) -> Sequence[float | None]:
        return (None, self.usual)

    def for_ensemble(self, members: Sequence[float | None]) -> float | None:
        return _milder_median(members)


class GapRepair(Record):
    max_gap_mm: PositiveFloat
    min_probability: Probability


class Bridging(Step):
    least_score = 0.6  # a worse mask has worse faults than gaps, and countless loose ends

    def apply(self, found: Segmentation, setting: GapRepair, settings: Any) -> Segmentation:
        from vesselseg.analysis.gaps import draw_bridges, find_bridges

        probabilities, spacing = found.probabilities, found.probabilities.grid.spacing
        # Only specks go first: a bridge may show a small piece to be part of a vessel.
        speck_mm3 = max(
            min(settings.min_piece_mm3 / 4, settings.min_cut_piece_mm3 or np.inf), 3 * prod(spacing)
        )
        indices = SmallPieces().apply(found, speck_mm3, settings).class_indices()
        bridges = find_bridges(indices > 0, probabilities.confidence, spacing, **setting.model_dump())
        indices = draw_bridges(indices, bridges, spacing)
        pieces = Pieces(indices > 0)
        return Segmentation(probabilities, pieces, pieces.sizes > 0, indices, bridges)

    def describe(self, setting: GapRepair) -> str:
        return f"gaps up to {setting.max_gap_mm:.3g} mm are bridged"

    def candidates(self, labels: LabelPieces) -> Sequence[GapRepair]:
        longest = 6 * prod(labels.spacing) ** (1 / 3)
        return [GapRepair(max_gap_mm=longest, min_probability=least) for least in (0.1, 0.02)]

    def for_ensemble(self, members: Sequence[GapRepair | None]) -> GapRepair | None:
        return sorted(members, key=lambda repair: repair.max_gap_mm if repair else 0)[(len(members) - 1) // 2]


class SmallPieces(Step):
    def apply(self, found: Segmentation, setting: float, settings: Any) -> Segmentation:
        return found.keeping(found.pieces.sizes >= setting / prod(found.probabilities.grid.spacing) - 1e-6)

    def describe(self, setting: float) -> str:
        return f"pieces under {setting:.3g} mm³ are dropped"

    def candidates(self, labels: LabelPieces) -> Sequence[float]:
        sizes = np.concatenate(labels.sizes)
        return [
            voxels * prod(labels.spacing)
            for voxels in (0, 10, 25, 50, 100, 140, 200)
            if sizes[sizes < voxels].sum() <= _MOST_LABEL_LOST * sizes.sum()
        ]

    def for_ensemble(self, members: Sequence[float]) -> float:
        return median_low(members)


class CutPieces(Step):
    """Takes back small pieces that the edge of the scan cuts off, down to this size. They go on outside."""

    least_gain = -0.002  # whole training scans cannot show its use, which comes with slabs and crops

    def apply(self, found: Segmentation, setting: float, settings: Any) -> Segmentation:
        cut = SmallPieces().apply(replace(found, kept=found.pieces.at_border()), setting, settings)
        if settings.seed_threshold:
            cut = Hysteresis().apply(cut, settings.seed_threshold, settings)
        if settings.max_confidence_drop:
            cut = DoubtfulPieces().apply(cut, settings.max_confidence_drop, settings)
        return replace(found, kept=found.kept | cut.kept)

    def describe(self, setting: float) -> str:
        return f"pieces at the edge stay from {setting:.3g} mm³"

    def is_useful(self, settings: Any) -> bool:
        return bool(settings.min_piece_mm3)

    def candidates(self, labels: LabelPieces) -> Sequence[float]:
        return [15 * prod(labels.spacing)]


class SeedPoints(Step):
    """Keeps the piece at, or nearest to, each point. Points are RAS coordinates in mm."""

    farthest_voxels = 8

    def apply(self, found: Segmentation, setting: Sequence[Sequence[float]], settings: Any) -> Segmentation:
        grid, (voxels, piece_of) = found.probabilities.grid, found.pieces.voxels(found.kept)
        places, chosen = grid.to_patient(voxels), np.zeros_like(found.kept)
        for point in setting:
            distances = np.linalg.norm(places - point, axis=1)
            if distances.min(initial=np.inf) > self.farthest_voxels * prod(grid.spacing) ** (1 / 3):
                raise InputError(
                    f"No vessel was found near the seed point {' '.join(f'{at:g}' for at in point)}."
                    " Give it as R, A and S in mm, as 3D Slicer shows them."
                )
            chosen[piece_of[distances.argmin()]] = True
        return found.keeping(chosen)

    def describe(self, setting: Sequence[Sequence[float]]) -> str:
        return f"only the pieces at {len(setting)} seed points stay"

    def for_ensemble(self, members: Sequence[Any]) -> Any:
        return members[0]


class LargestPieces(Step):
    def apply(self, found: Segmentation, setting: int, settings: Any) -> Segmentation:
        ranks = np.argsort(np.argsort(-found.pieces.sizes * found.kept, kind="stable"))
        return found.keeping(ranks < setting)

    def describe(self, setting: int) -> str:
        return f"only the {setting} largest pieces stay"

    def for_ensemble(self, members: Sequence[int | None]) -> int | None:
        return _milder_median(members)


class LargestTrees(LargestPieces):
    """Also spares what may belong to them: pieces that leave the scan, and any that rival them in size."""

    most_trees = 4
    rival_share = 1 / 3

    def apply(self, found: Segmentation, setting: int, settings: Any) -> Segmentation:
        largest, sizes = super().apply(found, setting, settings).kept, found.pieces.sizes
        rivals = sizes >= self.rival_share * sizes[largest].min(initial=sizes.sum())
        return found.keeping(rivals | found.pieces.at_border())

    def describe(self, setting: int) -> str:
        return f"pieces apart from the {setting} largest trees are dropped"

    def candidates(self, labels: LabelPieces) -> Sequence[int]:
        shares = [np.cumsum(np.sort(sizes)[::-1]) / sizes.sum() for sizes in labels.sizes]
        trees = max(int(np.count_nonzero(share < 1 - _MOST_LABEL_LOST)) + 1 for share in shares)
        return [trees] if labels.one_tree_among_others and trees <= self.most_trees else []
