"""The pure parts of the loop: clustering, choice, doubt and checked regions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from vesselseg.annotation.project.checked import Markup, inside_box, inside_roi
from vesselseg.annotation.selection.choice import Cohort
from vesselseg.annotation.selection.clustering import (
    cluster_scans,
    histogram_distances,
    histograms,
    intensity_quantiles,
)
from vesselseg.annotation.selection.uncertainty import estimate_uncertainty
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid

GRID = Grid((40, 40, 40), np.eye(4))


def distances_of(means):
    random = np.random.default_rng(0)
    scans = [random.normal(mean, mean / 5, (20, 20, 20)) for mean in means]
    return histogram_distances(histograms(np.array([intensity_quantiles(scan) for scan in scans])))


def on_a_line(places, clusters, known=()):
    names = map(str, range(len(places)))
    return Cohort(dict(zip(names, clusters, strict=True)), np.abs(np.subtract.outer(places, places)), known)


def test_the_distance_is_the_papers_made_symmetric():
    distances = histogram_distances(np.array([[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]]))
    assert distances == pytest.approx(np.array([[0, 0.75], [0.75, 0]]))


@pytest.mark.parametrize("filler", [0, -3024])
def test_zeros_and_filler_are_left_out(filler):
    voxels = np.random.default_rng(0).uniform(100, 200, (30, 30, 30))
    voxels[:20] = filler
    assert intensity_quantiles(voxels)[[0, 128, -1]] == pytest.approx([100, 150, 200], abs=2)


@pytest.mark.parametrize(
    ("means", "numbers"),
    [
        ([100, 200, 101, 202, 99, 198, 100], [1, 2, 1, 2, 1, 2, 1]),
        ([100, 200, 101, 202, 99, 1e6], [1, 2, 1, 2, 1, 3]),
        ([100] * 6, [1] * 6),
        ([100, 200], [1, 1]),
        ([100], [1]),
    ],
)
def test_clusters_follow_the_scanners(means, numbers):
    clustering = cluster_scans(distances_of(means))
    assert clustering.numbers.tolist() == numbers
    assert clustering.numbers[clustering.order].tolist() == sorted(numbers)


def test_each_cluster_gives_its_middle_case_first():
    cohort = on_a_line([0, 0.1, 0.2, 0.25, 0.3, 0.8, 0.85, 1], [1] * 5 + [2] * 3)
    assert cohort.representatives(list(cohort.clusters), 2) == ["2", "6"]
    labelled = Cohort(cohort.clusters, cohort.distances, ["0"])
    assert labelled.representatives(list("1234567"), 2) == ["6", "3"]


def test_the_batch_is_uncertain_and_varied():
    cohort = on_a_line([0, 0.5, 0.51, 1, 0.01, 0.75], [1] * 6, known=["0"])
    uncertainty = {"1": 0.5, "2": 0.52, "3": 0.2, "4": 0.6, "5": 0.01}
    assert cohort.most_instructive(uncertainty, 2) == ["2", "3"]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(0, 15))
def test_a_shortlist_has_distinct_cases_of_the_pool(places, count):
    cohort = on_a_line(places, [1 + (place > 0.5) for place in places], known=["0"])
    pool = list(cohort.clusters)[1:]
    chosen = cohort.shortlist(pool, count, seed=1)
    assert len(chosen) == len(set(chosen) & set(pool)) == min(count, len(pool))


def test_a_faint_branch_matters_more_than_an_unsure_wall():
    probabilities = np.zeros(GRID.shape, np.uint8)
    probabilities[:, 8:13, 8:13] = 100
    probabilities[:, 9:12, 8:13] = 255
    probabilities[28, 10, 13:24] = 120
    doubt = estimate_uncertainty((probabilities > 127).view(np.uint8), probabilities, 0.5, GRID)
    assert doubt.places[0].voxel in [(28, 10, 19), (28, 10, 20)]
    assert doubt.places[0].question == "vessel missed?"
    unsure = (400 * 100 + 11 * 120) / 255
    assert doubt.uncertainty == pytest.approx(unsure / (2 * 600 + unsure))


def test_most_places_ask_about_what_is_drawn_while_any_of_it_is_in_doubt():
    probabilities = np.zeros(GRID.shape, np.uint8)
    probabilities[2::12, 4:36, 2] = 200
    probabilities[2::12, 4:36, 14::12] = 125
    doubt = estimate_uncertainty((probabilities > 127).view(np.uint8), probabilities, 0.5, GRID)
    drawn = [place.voxel[2] == 2 for place in doubt.places]
    assert drawn == [place.question == "drawn wrongly?" for place in doubt.places]
    assert all(drawn[:8]) and not all(drawn)


def test_doubt_is_measured_from_the_models_threshold():
    probabilities = np.full(GRID.shape, 60, np.uint8)
    probabilities[:, 9:12, 9:12] = 255
    doubt = estimate_uncertainty((probabilities > 230).view(np.uint8), probabilities, 0.9, GRID)
    assert (doubt.uncertainty, doubt.places) == (0, [])


def test_doubt_between_classes_and_of_an_empty_mask():
    probabilities, mask = np.zeros((*GRID.shape, 2), np.uint8), np.zeros(GRID.shape, np.uint8)
    assert estimate_uncertainty(mask, probabilities, 0.5, GRID).uncertainty == 1
    probabilities[:, 5, 5], mask[:, 5, 5] = (255, 0), 1
    probabilities[20, 5, 5] = (135, 120)
    assert [place.voxel for place in estimate_uncertainty(mask, probabilities, 0.5, GRID).places] == [
        (20, 5, 5)
    ]


@given(st.integers(0, 1000), st.sampled_from(["LPS", "RAS"]))
def test_a_turned_roi_holds_the_voxels_within_its_faces(seed, coordinates):
    axes, turn = Rotation.random(2, random_state=seed).as_matrix()
    affine = np.eye(4)
    affine[:3] = np.column_stack([turn * [0.5, 0.7, 1.1], [5, -20, 30]])
    grid = Grid((30, 24, 16), affine)
    centre, flip = grid.to_patient(np.array([14.2, 11.1, 7.3])), [-1, -1, 1] if coordinates == "LPS" else 1
    fields = {"center": centre * flip, "orientation": (axes.T * flip).T.ravel().tolist(), "size": [9, 6, 3]}
    inside = inside_roi(Markup(type="ROI", coordinateSystem=coordinates, **fields), grid)
    local = (grid.to_patient(np.argwhere(np.ones(grid.shape))) - centre) @ axes
    assert np.array_equal(inside.ravel(), (np.abs(local) <= [4.5, 3, 1.5]).all(axis=1))


def test_a_box_takes_its_corners_in_any_order():
    assert inside_box([5, 0, 99, 2, 1, 38], GRID).sum() == 4 * 2 * 2
    with pytest.raises(InputError, match="outside the scan"):
        inside_box([40, 0, 0, 50, 5, 5], GRID)
