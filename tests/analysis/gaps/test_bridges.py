import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from vessel_shapes import AXES, Tube, blobs, draw, line, ring, turned

from vesselseg.analysis.gaps.bridges import draw_bridges, find_bridges

ISOTROPIC = AXES["isotropic"]
FAINT = 9  # the class of the tubes that the probabilities show and the mask lacks
seeds = st.integers(0, 10**6)


def pieces(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


def repair(tubes, seed=0, axes=ISOTROPIC, signal=0.3, halo=0.0, max_gap_mm=5):
    labels, grid = draw(turned(tubes, seed), axes)
    mask = np.where(labels == FAINT, 0, labels)
    spill = halo * ndimage.gaussian_filter((mask > 0).astype(float), 1)
    probability = (255 * np.where(mask, 0.9, np.maximum(spill, signal * (labels == FAINT)))).astype(np.uint8)
    bridges = find_bridges(mask, probability, grid.spacing, max_gap_mm=max_gap_mm, min_probability=0.1)
    return bridges, mask, draw_bridges(mask.copy(), bridges, grid.spacing)


def broken(radius, gap, labels=(1, 1)):
    return [
        Tube(line((0, 0, 0), (50, 0, 0)), radius, FAINT),
        Tube(line((0, 0, 0), (25 - gap / 2, 0, 0)), radius, labels[0], flat=True),
        Tube(line((25 + gap / 2, 0, 0), (50, 0, 0)), radius, labels[1], flat=True),
    ]


@given(
    seeds, st.sampled_from([1.1, 2, 4]), st.sampled_from([2, 3]), st.sampled_from(["isotropic", "oblique"])
)
def test_a_faint_gap_is_closed_at_the_vessels_radius(seed, radius, gap, axes):
    bridges, mask, repaired = repair(broken(radius, gap), seed, AXES[axes])
    (bridge,) = bridges
    assert (pieces(mask), pieces(repaired)) == (2, 1)
    assert bridge.radius_mm == pytest.approx(radius, abs=0.6)
    assert bridge.length_mm == pytest.approx(gap, abs=1.5)
    assert bridge.lowest_probability == pytest.approx(0.3, abs=0.01)
    assert mask[bridge.start] and mask[bridge.end]


@given(seeds, st.sampled_from([1.1, 2, 4]))
def test_an_occlusion_with_no_signal_stays_open(seed, radius):
    assert not repair(broken(radius, 3), seed, signal=0.05)[0]


def test_a_long_gap_stays_open():
    assert not repair(broken(2, 8))[0]
    assert repair(broken(2, 8), max_gap_mm=10)[0]


@given(
    seeds, st.sampled_from([1.2, 2.5]), st.sampled_from([(0, 30), (10, 45), (-10, 45), (29, 60), (32, 60)])
)
def test_vessels_side_by_side_stay_apart(seed, radius, stretch):
    offset = 2 * radius + 2
    neighbour = line((stretch[0], offset, 0), (stretch[1], offset, 0))
    assert not repair([Tube(line((0, 0, 0), (30, 0, 0)), radius), Tube(neighbour, radius)], seed, halo=1)[0]


@given(seeds)
def test_a_branch_is_joined_to_its_trunk(seed):
    branch = [Tube(line((20, 0, 0), (35, 25, 0)), 1.5, FAINT), Tube(line((24.2, 7, 0), (35, 25, 0)), 1.5)]
    bridges, mask, repaired = repair([*branch, Tube(line((0, 0, 0), (50, 0, 0)), 3)], seed)
    assert (len(bridges), pieces(mask), pieces(repaired)) == (1, 2, 1)


def test_a_gap_in_a_ring_is_closed():
    assert len(repair([Tube(ring(14), 2, FAINT), Tube(ring(14)[:-27], 2, flat=True)])[0]) == 1


def test_a_bridge_follows_the_probabilities_round_a_bend():
    mask = np.zeros((30, 9, 9), np.uint8)
    mask[:12, 4, 4] = mask[17:, 4, 4] = 1
    probability = mask * 200
    detour = [[12, 5, 4], [13, 6, 4], [14, 6, 4], [15, 6, 4], [16, 5, 4]]
    for x, y, z in detour:
        probability[x, y - 1 : y + 1, z] = [30, 100]
    (bridge,) = find_bridges(mask, probability, (1, 1, 1), max_gap_mm=5, min_probability=0.1)
    assert [14, 6, 4] in bridge.path.tolist()
    assert bridge.length_mm == 5


def test_each_half_takes_the_class_of_its_end_and_nothing_is_painted_over():
    _, mask, repaired = repair(broken(2, 3, labels=(2, 7)))
    assert set(repaired[mask == 0]) == {0, 2, 7}
    assert np.array_equal(repaired[mask > 0], mask[mask > 0])
    assert pieces(repaired == 2) == pieces(repaired == 7) == 1


@pytest.mark.parametrize("shape", [(14, 15, 16), (25, 25, 1)])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (1, 1, 4)])
def test_every_bridge_is_an_unbroken_path_with_signal(shape, spacing):
    found = []
    for seed in range(12):
        mask = np.asfortranarray(blobs(seed, shape) & blobs(seed + 1, shape))
        probability = np.random.default_rng(seed).integers(0, 120, shape, np.uint8)
        bridges = find_bridges(mask, probability, spacing, max_gap_mm=4, min_probability=0.2)
        found += [(bridge, mask, probability) for bridge in bridges]
    assert found
    for bridge, mask, probability in found:
        on_path = tuple(bridge.path.T)
        assert np.abs(np.diff(bridge.path, axis=0)).max() == 1
        assert (mask[on_path] | (probability[on_path] >= 51)).all() and 0 < bridge.length_mm <= 4.001


def test_an_empty_mask_has_no_gaps():
    empty = np.zeros((5, 5, 5), np.uint8)
    assert find_bridges(empty, empty, (1, 1, 1), max_gap_mm=3, min_probability=0.1) == []
