import os
import sys

import numpy as np
import pytest
from tubes import axis_distance, load, save, scanned

from vesselseg.classical.regions import Regions
from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.geometry.orientation import Layout
from vesselseg.io.scans import as_scan
from vesselseg.phantoms.generator import make_phantom

SHAPE = (64, 64, 64)
AFFINE = np.diag([3.0, 3, 3, 1])
X, Y, Z = 3 * (np.indices(SHAPE) - 31.5)
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
CISTERN = (np.hypot(X, Y) < 12) & (Z < -45) & (RADIUS < 66)

posix_only = pytest.mark.skipif(os.name != "posix", reason="the stand-in program is a script with a #! line")


@pytest.fixture
def head():
    """A brain of radius 66 mm with a hollow at its base, a dark skull, and a scalp tied to the brain."""
    bridge = (np.hypot(Y, Z) < 4) & (X > 0) & (RADIUS < 80)
    tissue = ((RADIUS < 66) & ~CISTERN) | ((RADIUS > 78) & (RADIUS < 86)) | bridge
    return as_scan(scanned(tissue, tissue=20, blood=200), AFFINE)


def install_synthstrip(folder, monkeypatch, body):
    program = folder / "a folder; with $signs" / "mri_synthstrip"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\nimport sys\n{body}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))


def test_without_masks_the_whole_scan_is_wanted(head):
    assert Regions().of("a", head) is None and Regions().inputs == []


def test_masks_are_matched_by_case_and_aligned(tmp_path, head):
    wanted, layout = (X > 0) & (Y > 30), Layout((2, 0, 1), (True, False, True))
    path = save(
        tmp_path / "a.nii.gz", layout.apply(wanted * np.uint8(255)), layout.apply_to_affine(AFFINE, SHAPE)
    )
    regions = Regions(str(tmp_path))
    assert regions.inputs == [path]
    assert np.array_equal(regions.of("a", head), wanted)
    assert np.array_equal(Regions(path).of("any case", head), wanted)
    assert np.array_equal(
        Regions(path, "classical").of("a", head), wanted & Regions(None, "classical").of("a", head)
    )
    with pytest.raises(InputError, match=r"b\.nii\.gz"):
        regions.of("b", head)


def test_arguments_are_checked_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for arguments, message in [
        ((tmp_path / "nothing", None), "nothing"),
        ((None, "classic"), "Did you mean classical"),
        ((None, "synthstrip"), "FreeSurfer"),
    ]:
        with pytest.raises(InputError, match=message):
            Regions(*arguments)


def test_the_classical_mask_keeps_surface_and_cistern_but_no_scalp(head):
    mask = Regions(brain_mask="classical").of("a", head)
    assert mask[(RADIUS < 68) & (Z > -50)].all() and mask[CISTERN & (RADIUS < 63)].all()
    assert not mask[RADIUS > 78].any()


def test_the_classical_mask_works_on_a_slab_in_any_layout(head):
    slab, layout = head.voxels[:, :, 24:40], Layout((1, 2, 0), (True, True, False))
    regions = Regions(brain_mask="classical")
    mask = regions.of("a", as_scan(slab, AFFINE))
    assert mask[RADIUS[:, :, 24:40] < 67].all() and not mask[RADIUS[:, :, 24:40] > 78].any()
    turned = as_scan(layout.apply(slab), layout.apply_to_affine(AFFINE, slab.shape))
    assert np.array_equal(layout.undo(regions.of("a", turned)), mask)


def test_the_classical_mask_refuses_what_is_no_head_mra():
    ct, crop = make_phantom("ct", shape=SHAPE).image, scanned(axis_distance(SHAPE) < 3)
    for image, message in [(ct, "is CT"), (crop, "air around it"), (np.zeros(SHAPE), "air around it")]:
        with pytest.raises(InputError, match=message):
            Regions(brain_mask="classical").of("a", as_scan(image, AFFINE))


@posix_only
def test_synthstrips_mask_is_widened(tmp_path, monkeypatch, head):
    tight = save(tmp_path / "tight.nii.gz", (RADIUS < 40).astype(np.uint8), AFFINE)
    body = (
        "import os, shutil\n"
        "flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))\n"
        "assert list(flags) == ['-i', '-m'] and os.path.getsize(flags['-i'])\n"
        f"shutil.copy({str(tight)!r}, flags['-m'])"
    )
    install_synthstrip(tmp_path, monkeypatch, body)
    mask = Regions(brain_mask="synthstrip").of("a", head)
    assert mask[RADIUS < 42].all() and not mask[RADIUS > 48].any()


@posix_only
def test_synthstrips_failure_is_passed_on(tmp_path, monkeypatch, head):
    install_synthstrip(tmp_path, monkeypatch, "sys.exit('no model weights')")
    with pytest.raises(InputError, match="no model weights"):
        Regions(brain_mask="synthstrip").of("a", head)


def test_draft_takes_both_flags(tmp_path):
    phantom = make_phantom(shape=SHAPE)
    scan = save(tmp_path / "in/a.nii.gz", phantom.image, phantom.grid.affine)
    masks = save(tmp_path / "masks/a.nii.gz", (X > 0).astype(np.uint8), phantom.grid.affine).parent
    assert (
        main(["draft", "-i", scan, "-o", tmp_path / "out", "--mask", masks, "--brain-mask", "classical"]) == 0
    )
    mask = load(tmp_path / "out/a.nii.gz")
    assert not mask[X < 0].any() and mask[(X > 0) & (phantom.labels > 0)].mean() > 0.85
