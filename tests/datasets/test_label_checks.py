import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.datasets.dataset import load_dataset
from vesselseg.datasets.label_checks import label_faults, measure_fit
from vesselseg.geometry.grid import Grid
from vesselseg.io.scans import Scan
from vesselseg.preprocessing.survey import read_case

SHAPE = (40, 40, 40)
IGNORE = 9


def vessels(seed):
    """A wavy tube along each axis."""
    random, label = np.random.default_rng(seed), np.zeros(SHAPE, bool)
    for axis in range(3):
        along, *across = np.roll(np.indices(SHAPE), axis, 0)
        centre = [random.uniform(10, 30) + 4 * np.sin(along / 6 + random.uniform(0, 6)) for _ in across]
        label |= np.hypot(*np.subtract(across, centre)) < 2.2
    return label.view(np.uint8)


def fit(label, seed=0, contrast=5.0):
    voxels = float(contrast) * vessels(seed) + np.random.default_rng(seed).normal(size=SHAPE)
    return measure_fit([Scan(voxels, Grid(SHAPE, np.eye(4)))], label, IGNORE)


@given(st.integers(0, 999), st.sampled_from([-9, -1, 1, 9]), st.integers(20, 40))
def test_sound_labels_pass_if_dark_faint_or_partial(seed, contrast, annotated):
    label = vessels(seed)
    label[annotated:] = IGNORE
    assert label_faults({"a": fit(label, seed, contrast)}) == {}


def test_the_contrast_is_that_of_two_normal_distributions():
    assert fit(vessels(0), contrast=-1).contrast == pytest.approx(-0.5205, abs=0.05)  # erf(1 / 2)


@given(st.tuples(*[st.integers(-7, 7)] * 3).filter(lambda step: max(map(abs, step)) > 2), st.booleans())
def test_a_shift_is_found_and_measured(step, dark):
    found = fit(np.roll(vessels(0), step, (0, 1, 2)), contrast=5 - 10 * dark)
    assert "shifted" in label_faults({"a": found})["a"]
    assert found.best_shift == tuple(-one for one in step)


@pytest.mark.parametrize("contrast", [5, -5])
def test_only_the_faulty_cases_are_named(contrast):
    boxed = np.full(SHAPE, IGNORE, np.uint8)
    boxed[:15] = 0
    labels = [vessels(0), boxed, 1 - vessels(2), 0 * vessels(3), vessels(5), vessels(4)]
    faults = label_faults({str(seed): fit(label, seed, contrast) for seed, label in enumerate(labels)})
    assert list(faults) == ["2", "3", "4", "5"]
    assert "inverted" in faults["2"] and "empty" in faults["3"]


def test_dark_vessels_among_dark_cells_pass(shared, tmp_path):
    for folder, name in {"images": "cortex.nii.gz", "labels": "cortex.label.nii.gz"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.nii.gz").write_bytes((shared / "data" / "micro_ct" / name).read_bytes())
    dataset = load_dataset(tmp_path, modality="micro-CT")
    channels, label = read_case(dataset.cases["a"], dataset)
    found = measure_fit(channels, label.voxels)
    assert found.contrast < -0.8 and label_faults({"a": found}) == {}
