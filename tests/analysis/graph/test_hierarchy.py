import pytest
from vessel_shapes import AXES, Tube, line, measured

from vesselseg.errors import InputError

# Widest first: a trunk, its two branches, and the two branches of the first of those.
TREE = [
    Tube(line(start, end), radius)
    for start, end, radius in [
        ((0, -30, 0), (0, 0, 0), 4),
        ((0, 0, 0), (20, 20, 5), 3.3),
        ((0, 0, 0), (-25, 25, 0), 2.7),
        ((20, 20, 5), (50, 25, 0), 2.1),
        ((20, 20, 5), (15, 50, 15), 1.6),
    ]
]


def widest_first(tubes=TREE, **options):
    return measured(tubes, AXES["oblique"], **options).segments.sort_values("radius_mean_mm", ascending=False)


def test_orders_count_from_the_widest_end():
    segments = widest_first()
    numbers = segments["segment"].tolist()
    assert segments["branch_order"].tolist() == [0, 1, 1, 2, 2]
    assert segments["parent_segment"].tolist() == [0, numbers[0], numbers[0], numbers[1], numbers[1]]
    assert segments["start_y_mm"].tolist() == pytest.approx([-30, 0, 0, 20, 20], abs=1.5)


def test_orders_count_from_a_given_root():
    assert widest_first(roots=(52, 25, 0))["branch_order"].tolist() == [2, 1, 2, 0, 1]
    with pytest.raises(InputError, match="three numbers"):
        widest_first(roots=(1, 2))


def test_a_thin_short_cut_feeds_nothing():
    segments = widest_first([*TREE, Tube(line((0, -20, 0), (38, 23, 2)), 1.1)])
    assert segments["segment"].iloc[-1] not in segments["parent_segment"].tolist()
