"""Gap repair: how many known gaps it closes, how many of its bridges are false, and how long it takes.

    python benchmarks/gaps.py [MASK]

Gaps of 1 to 3 voxels are cut into phantom trees, where a faint signal stays. Occlusions, where none stays,
are cut too. A bridge is false unless it crosses a gap. MASK is a real mask to time the repair on.
"""

import argparse
from collections import Counter

import cc3d
import numpy as np
from scipy import ndimage
from timing import run_python

from vesselseg.analysis.gaps.bridges import Bridge, draw_bridges, find_bridges
from vesselseg.analysis.graph.pruning import prune
from vesselseg.analysis.graph.tracing import trace
from vesselseg.analysis.sparse.skeleton import centreline
from vesselseg.phantoms.generator import make_phantom

TIMED = """
import sys, time
import numpy as np
from vesselseg.io.labels import read_labels
scan = read_labels(sys.argv[1])
mask, spacing = scan.voxels != 0, scan.grid.spacing
probability = np.where(mask, np.uint8(255), np.uint8(60))  # every candidate is passable: the slowest case
start = time.perf_counter()
from vesselseg.analysis.gaps.bridges import draw_bridges, find_bridges
imported = time.perf_counter()
bridges = find_bridges(mask, probability, spacing, max_gap_mm=5 * min(spacing), min_probability=0.1)
draw_bridges(mask, bridges, spacing)
end = time.perf_counter()
print(f"{len(bridges)} bridges: {imported - start:.2f} s to import, {end - imported:.2f} s to repair")
"""


def cut_gaps(
    truth: np.ndarray, spacing: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, list[tuple[slice, ...]]]:
    """A map of numbered cuts across the vessels, and a box around each in which it parts the vessel."""
    cuts, boxes = np.zeros(truth.shape, np.uint16), []
    graph = prune(trace(*centreline(truth, spacing), np.diag([*spacing, 1])), spacing.mean())
    for segment, length in enumerate(graph.lengths):
        along = length * random.uniform(0.1, 0.9)
        places, radii = graph.along(np.full(3, segment), along + spacing.mean() * np.array([-3, 0, 3]))
        middle, direction = places[1] / spacing, places[2] - places[0]
        if min(along, length - along) < 4 * spacing.mean():
            continue
        reach = radii[1] * 1.5 / spacing + 4
        box = tuple(
            map(slice, (middle - reach).clip(0).astype(int), (middle + reach + 1).astype(int), strict=True)
        )
        pieces = cc3d.connected_components(truth[box])
        offsets = (
            np.moveaxis(np.indices(pieces.shape), 0, -1) + [side.start for side in box] - middle
        ) * spacing
        width = random.integers(1, 4) * np.linalg.norm(direction) / np.linalg.norm(direction / spacing)
        cut = (pieces > 0) & (np.abs(offsets @ direction / np.linalg.norm(direction)) <= width / 2)
        parted = cc3d.connected_components(truth[box] & ~cut).max()
        if (pieces.max(), parted, cc3d.connected_components(cut).max()) == (1, 2, 1) and not cuts[box].any():
            boxes.append(box)
            cuts[box][cut] = len(boxes)
    return cuts, boxes


def trial(kind: str, seed: int) -> Counter[str]:
    random = np.random.default_rng(seed)
    phantom = make_phantom(kind, shape=(128, 128, 96), seed=seed, variety=0.5)
    truth, spacing = phantom.labels > 0, np.array(phantom.grid.spacing)
    cuts, boxes = cut_gaps(truth, spacing, random)
    is_occlusion = np.r_[False, random.random(len(boxes)) < 0.2]
    mask = truth & (cuts == 0)
    # Like a network's output: a halo around all vessels, faint gaps, and noise.
    halo = ndimage.gaussian_filter(mask.astype(np.float32), 0.7) * 0.8
    faint = np.r_[0, random.uniform(0.15, 0.45, len(boxes))].astype(np.float32)[cuts]
    signal = np.where(mask, 0.9, np.maximum(halo, faint)) * random.uniform(0.7, 1.1, mask.shape)
    signal[ndimage.maximum_filter(is_occlusion[cuts], 3) & ~mask] = 0
    probability = (255 * (signal + random.uniform(0, 0.03, mask.shape)).clip(0, 1)).astype(np.uint8)

    bridges = find_bridges(mask, probability, spacing, max_gap_mm=4 * spacing.max(), min_probability=0.1)
    repaired = draw_bridges(mask.copy(), bridges, spacing)
    closed = np.array([cc3d.connected_components(repaired[box]).max() == 1 for box in boxes], bool)
    gaps = ndimage.maximum_filter((cuts > 0) & ~is_occlusion[cuts], 3)

    def is_false(bridge: Bridge) -> bool:
        return not gaps[tuple(bridge.path[1:-1].T)].any()

    return Counter(
        gaps=np.sum(~is_occlusion[1:]),
        closed=np.sum(closed & ~is_occlusion[1:]),
        occlusions=is_occlusion.sum(),
        reopened=np.sum(closed & is_occlusion[1:]),
        bridges=len(bridges),
        false=sum(map(is_false, bridges)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mask", nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(300, 312))
    arguments = parser.parse_args()
    for kind in ("mra", "ct", "microscopy"):
        tally = sum((trial(kind, seed) for seed in arguments.seeds), Counter())
        for part, whole in (("closed", "gaps"), ("false", "bridges"), ("reopened", "occlusions")):
            print(
                f"{kind}: {tally[part]} of {tally[whole]} {whole} {part} ({tally[part] / tally[whole]:.1%})"
            )
    if arguments.mask:
        print(run_python(TIMED, arguments.mask).output, end="")


if __name__ == "__main__":
    main()
