import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.io.classes import Labels
from vesselseg.io.scans import as_scan
from vesselseg.planners.fingerprint import Fingerprint, Source, fingerprint_case
from vesselseg.planners.plan import Levels, Plan
from vesselseg.planners.planner import VesselPlanner
from vesselseg.planners.stored import settle_plan
from vesselseg.planners.topology import plan_levels, plan_patch
from vesselseg.planners.workspace import Workspace


def tube_case(spacing, radius_mm, shape=(48, 48, 48), tissue=40, vessel=350):
    """A straight tube along z. `spacing` and `shape` are (x, y, z)."""
    x, y, _ = (np.indices(shape) - np.reshape(shape, (3, 1, 1, 1)) // 2) * np.reshape(spacing, (3, 1, 1, 1))
    inside, affine = x**2 + y**2 <= radius_mm**2, np.diag([*spacing, 1])
    image = np.where(inside, vessel, tissue).astype(np.int16)
    label = as_scan(inside.astype(np.uint8), affine)
    return fingerprint_case(
        [as_scan(image, affine)], label, ignore=None, ct=[False], source=Source(stamp="", content="")
    )


def plan_of(*cases, channel="MRA", names=("vessel",)):
    labels = Labels(names={name: number for number, name in enumerate(names, 1)})
    named = {str(index): case for index, case in enumerate(cases)}
    return VesselPlanner(Fingerprint(channels=[channel], labels=labels, cases=named)).plan()


def test_the_fingerprint_measures_a_known_tube():
    case = tube_case((0.5, 0.5, 1.0), 2.0, shape=(48, 40, 30))
    assert (case.shape, case.spacing_mm) == ((30, 40, 48), (1.0, 0.5, 0.5))
    assert case.radius_mm.median == pytest.approx(2.0, abs=0.35)
    assert case.vessel_share == pytest.approx(np.pi * 4 / (24 * 20), rel=0.05)
    assert (case.intensities[0].vessels.median, case.intensities[0].surroundings.median) == (350, 40)


def test_spacing_follows_the_radius_of_the_vessels():
    steps = (0.35, 0.5, 0.5)
    thin, usual, wide = (
        plan_of(*[tube_case((step,) * 3, radius) for step in steps]).preprocessing.spacing_mm[0]
        for radius in (0.5, 1.5, 5)
    )
    assert thin <= 0.35 * 1.25  # so the finest scan stays on its own grid
    assert usual == 0.5
    assert wide == pytest.approx(5 / 4, rel=0.15)


@pytest.mark.parametrize("channel", ["CT", "CTA", "ct", "CT angio"])
def test_ct_gets_a_window_that_keeps_the_tissue_and_a_deeper_network(channel):
    plan = plan_of(tube_case((0.5,) * 3, 2), channel=channel)
    window = plan.preprocessing.normalization[0]
    assert window.low < -100 and window.high > 350
    assert len(plan.network.levels) == 4


def test_thick_slices_are_not_halved_at_first():
    top = plan_of(tube_case((0.5, 0.5, 5), 1.5, shape=(64, 64, 12))).network.levels[0]
    assert (top.stride, top.kernel) == ((1, 2, 2), (3, 3, 3))


@pytest.mark.parametrize(("names", "axes"), [(["vessel"], [0, 1, 2]), (["left ICA"], []), (["a", "b"], [])])
def test_mirroring_never_mixes_classes(names, axes):
    assert plan_of(tube_case((0.5,) * 3, 1), names=names).mirror_axes == axes


@given(st.tuples(*[st.floats(0.2, 6)] * 3), st.tuples(*[st.integers(1, 600)] * 3), st.integers(3, 4))
def test_a_patch_fits_its_network_its_budget_and_its_scans(spacing, shape, depth):
    levels = plan_levels(spacing, shape, depth)
    patch = np.array(plan_patch(spacing, shape, levels, 64**3))
    assert not (patch % np.prod([level.stride for level in levels], axis=0)).any()
    assert patch.prod() <= 64**3
    assert (patch <= shape).all()


def with_vessels_of(case, **figures):
    (channel,) = case.intensities
    changed = channel.model_copy(update={"vessels": channel.vessels.model_copy(update=figures)})
    return case.model_copy(update={"intensities": [changed]})


@pytest.mark.parametrize(("tissue", "vessel"), [(40, 340), (340, 40)])
def test_augmentation_grows_with_how_uneven_bright_or_dark_vessels_are(tissue, vessel):
    even = tube_case((0.5,) * 3, 1.5, tissue=tissue, vessel=vessel)
    halfway, uneven = (with_vessels_of(even, p10=vessel - by, p90=vessel + by) for by in (48.75, 150))
    chosen = [list(dict(plan_of(case).augmentation).values()) for case in (even, halfway, uneven)]
    mild, strong = np.array([[0.3, 1.25, 0.1, 0.55, 0.65, 0], [0.8, 3, 0.5, 0.3, 0.2, 0]])
    np.testing.assert_allclose(chosen, [mild, (mild + strong) / 2, strong], atol=0.006)
    assert list(dict(plan_of(uneven, channel="CT").augmentation).values()) == [0.8, 1.5, 0.1, 0.55, 0, 0.55]


@pytest.mark.parametrize(("vessel", "dark"), [(350, False), (5, True)])
def test_the_plan_says_whether_vessels_are_dark(vessel, dark):
    plan = plan_of(tube_case((0.5,) * 3, 1.5, vessel=vessel))
    assert plan.preprocessing.normalization == [Levels(dark_vessels=dark)]


def test_only_a_large_scan_that_needs_context_gets_a_coarse_network():
    small = tube_case((0.6, 0.6, 1.5), 2)
    large = small.model_copy(update={"shape": (130, 512, 512)})
    assert plan_of(small, channel="CT").context is plan_of(large).context is None
    context = plan_of(large, channel="CT").context
    seen = np.multiply(context.factor, context.patch_size) / large.shape
    assert seen.min() > 0.4 and np.prod(context.patch_size) <= 64**3


def test_wide_trunks_get_a_deeper_network_and_no_coarse_one_that_could_only_veto():
    wide = tube_case((0.5,) * 3, 1.5).model_copy(update={"shape": (130, 512, 512)})
    wide = wide.model_copy(update={"radius_mm": wide.radius_mm.model_copy(update={"p90": 10})})
    plan = plan_of(wide)
    assert len(plan.network.levels) == 4 and plan.context is None


def test_a_plan_that_leaves_a_choice_to_its_default_does_not_look_edited(tmp_path):
    fresh = Plan(**plan_of(tube_case((0.5,) * 3, 1.5)).model_dump(exclude={"augmentation"}))
    workspace = Workspace(tmp_path, "dataset")
    settle_plan(workspace, fresh, replan=False)
    assert settle_plan(workspace, fresh.model_copy(update={"batch_size": 9}), replan=False).batch_size == 9
