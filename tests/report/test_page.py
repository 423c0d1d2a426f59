"""The page in a real Chromium."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from browsers import CHROMIUM, chromium, drag, on_screen, pixels, watched_page
from report_cases import GRID, bar, scan_of, write_cohort

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.report.report import write_report

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="There is no Chromium on PATH")

MARKUP_CASE = "a &amp; {{ b }} 'ü'" if os.name == "nt" else '<img src=x onerror=alert(1)> "{{ b }}" &amp; ü'
MARKUP_CLASS = "</script><!--<b>artery</b>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Its first case misses a vessel on the patient's right, and finds a false one on the left."""
    folder = tmp_path_factory.mktemp("report")
    masks = {"case 10": bar(), "case 9": bar(y=slice(4, 24)), MARKUP_CASE: bar() + bar(2)}
    references = {"case 9": bar(), MARKUP_CASE: bar() + bar(19)}
    cohort = write_cohort(folder, masks, references, {"background": 0, MARKUP_CLASS: 1})
    write_report(*cohort, folder / "report.html", references=folder / "truths", view=[MARKUP_CASE])
    return folder / "report.html"


@pytest.fixture
def page(browser, report):
    with watched_page(browser, report.as_uri()) as opened:
        yield opened


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Thirty cases with references. One is bad, and one is a good mask of a small scan."""
    folder = tmp_path_factory.mktemp("cohort")
    masks = {f"good {number}": bar(y=slice(4, 26 + number % 3)) for number in range(27)}
    masks |= {"=bad": bar(y=slice(18, 30)), "long_" * 12: bar()}
    sources = write_cohort(folder, masks, dict.fromkeys(masks, bar()))
    small = bar()[8:15, 10:18, 7:14]
    for name, voxels in {"scans": scan_of(bar())[8:15, 10:18, 7:14], "masks": small, "truths": small}.items():
        write_nifti(folder / name / "small.nii.gz", voxels, Grid(small.shape, GRID.affine))
    write_report(*sources, folder / "report.html", references=folder / "truths")
    return (folder / "report.html").as_uri()


def names(page):
    return page.locator("#cases .name:visible").all_inner_texts()


def error_columns(picture):
    """The columns of the blue pixels, and those of the orange ones."""
    red, green, blue = np.moveaxis(picture, -1, 0)
    is_blue = (blue > green) & (green > red + 30)
    is_orange = (red > green + 30) & (green > blue + 30)
    return np.nonzero(is_blue)[1], np.nonzero(is_orange)[1]


def wait_for_viewer(page):
    page.wait_for_selector("#viewer[aria-busy=false]")
    return page.inner_text("#viewer-status")


def test_the_table_sorts_filters_and_chooses_and_names_stay_text(page):
    assert names(page) == [MARKUP_CASE, "case 9", "case 10"]
    assert page.inner_text("#summary h2") == MARKUP_CASE
    dice = page.get_by_role("button", name="Dice", exact=True).element_handle()
    dice.click()
    dice.click()
    assert names(page) == ["case 9", MARKUP_CASE, "case 10"]
    page.get_by_role("button", name="Case").click()
    page.fill("#filter", "CASE")
    assert names(page) == ["case 9", "case 10"]
    page.click("#cases .name:visible")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#summary h2") == "case 10"
    assert page.inner_text("#pictures .legend:visible") == MARKUP_CLASS


def test_projections_have_true_aspect_and_errors_on_their_sides(page):
    boxes = [stack.bounding_box() for stack in page.locator("#pictures .stack").all()]
    sizes = np.array([[box["width"], box["height"]] for box in boxes])
    np.testing.assert_allclose(24 * sizes / sizes[0, 0], [[24, 32], [24, 40], [32, 40]], rtol=0.01)
    missed, false = error_columns(pixels(page, "#pictures .stack"))
    assert [missed.mean(), false.mean()] == pytest.approx(sizes[0, 0] * np.array([3.5, 20.5]) / 24, abs=3)
    assert page.locator("#pictures b", has_text="R").first.bounding_box()["x"] < boxes[0]["x"] + 10
    page.click("#pictures .stack")
    (enlarged,) = (stack.bounding_box() for stack in page.locator("#pictures .stack:visible").all())
    assert enlarged["height"] == pytest.approx(enlarged["width"] * 32 / 24, abs=1)
    assert enlarged["height"] > 1.5 * boxes[0]["height"]
    page.keyboard.press("Escape")
    assert page.locator("#pictures .stack:visible").count() == 3
    page.click("#layers [value=Scan]")
    assert not any(map(len, error_columns(pixels(page, "#pictures .stack"))))


def test_the_viewer_draws_slices_and_3d_and_follows_the_choice(page):
    page.click("#toggle-viewer")
    assert "8-bit" in wait_for_viewer(page)
    axial = pixels(page, "[data-pane=axial]")
    missed, false = error_columns(axial)
    assert min(len(missed), len(false)) > 200
    assert missed.max() < false.min()
    assert len(np.unique(axial[np.ptp(axial, axis=-1) == 0])) > 15  # the scan's ramp of greys
    assert min(map(len, error_columns(pixels(page, "[data-pane=solid]")))) > 200

    rows = np.nonzero(axial[:, int(missed.mean()), 2] > axial[:, int(missed.mean()), 0] + 60)[0]
    page.click("[data-pane=axial]", position={"x": missed.mean(), "y": rows.mean()})
    name, _, place = page.inner_text("#position").partition(" at ")
    assert (name, float(place.split(",")[0])) == ("Missed", pytest.approx(20, abs=0.6))

    page.click("text=case 9")
    assert "no scan" in wait_for_viewer(page)
    missed, false = error_columns(pixels(page, "[data-pane=solid]"))
    assert len(missed) > 20
    assert not len(false)


def test_the_3d_view_turns_smoothly_pans_and_leaves_the_slices_alone(page):
    page.click("#toggle-viewer")
    wait_for_viewer(page)
    page.hover("[data-pane=axial]")
    before = page.inner_text("#position")
    page.mouse.wheel(0, -100)
    page.wait_for_function("(before) => byId('position').textContent !== before", arg=before)
    place, slices = page.inner_text("#position"), pixels(page, "[data-pane=coronal]")

    def blue_middle():
        on_screen(page, "solid", [0, 0, 0])
        return error_columns(pixels(page, "[data-pane=solid]"))[0].mean()

    first, box = blue_middle(), page.locator("[data-pane=solid]").bounding_box()
    x, y = box["x"] + 60, box["y"] + 60
    page.mouse.click(x, y)
    drag(page, (x, y), (x + 10, y))
    assert 0 < abs(page.evaluate("viewer.solid.azimuth")) < 6
    turned = blue_middle()
    assert turned == pytest.approx(first, abs=3)
    drag(page, (x, y), (x + 40, y), button="right")
    assert blue_middle() == pytest.approx(turned + 40, abs=1)
    assert page.inner_text("#position") == place
    assert np.array_equal(pixels(page, "[data-pane=coronal]"), slices)

    picture = pixels(page, "[data-pane=solid]")
    rows, columns = np.nonzero(
        (picture[..., 0] > picture[..., 1] + 30) & (picture[..., 1] > picture[..., 2] + 30)
    )
    page.click("[data-pane=solid]", position={"x": columns.mean(), "y": rows.mean()})
    assert re.match(r"False find at [234]\.0,", page.inner_text("#position"))


def test_another_case_is_covered_by_a_sign_until_it_has_loaded(page):
    page.click("#toggle-viewer")
    wait_for_viewer(page)
    page.evaluate(
        """() => {
            const real = inflate;
            inflate = (text) => new Promise((go) => (window.go = () => go((inflate = real)(text))));
        }"""
    )
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#loading") == "Loading case 9…"
    sign = page.locator("#loading").bounding_box()
    assert sign == page.locator("#panes").bounding_box()
    assert 0 < sign["y"] + sign["height"] / 2 < page.viewport_size["height"]
    page.wait_for_function("() => window.go")
    page.evaluate("go()")
    wait_for_viewer(page)
    assert page.is_hidden("#loading")


def test_arrow_keys_work_at_once_and_each_figure_is_explained(page):
    for key, case in [
        ("ArrowDown", "case 9"),
        ("ArrowRight", "case 10"),
        ("ArrowDown", "case 10"),
        ("ArrowUp", "case 9"),
    ]:
        page.keyboard.press(key)
        assert page.inner_text("#summary h2") == case
    assert "centrelines" in page.locator("#cases abbr", has_text="clDice").get_attribute("title")
    page.click("text=What these figures mean")
    assert (
        page.locator("#meanings dt:visible").all_inner_texts()
        == page.locator("#summary abbr").all_inner_texts()
    )
    assert "within 1 mm" in page.inner_text("#meanings dt:text-is('NSD') + dd")


def test_the_bad_case_is_first_and_the_table_downloads_and_prints_whole(browser, cohort):
    with watched_page(browser, cohort) as page:
        assert page.locator("tr.suspect td:nth-child(2)").all_inner_texts() == ["=bad\nDice is only 0.56"]
        assert names(page)[0] == "=bad"
        with page.expect_download() as download:
            page.click("text=Download the table")
        table = pd.read_csv(download.value.path(), index_col="case")
        assert list(table.index) == ["'=bad", *names(page)[1:]]
        assert table.iloc[0][["Dice", "volume_mm3", "reasons"]].tolist() == [
            pytest.approx(5 / 9),
            216,
            "Dice is only 0.56",
        ]

        page.emulate_media(media="print")
        last, frame = (page.locator(part).last.bounding_box() for part in ("#cases tr", "#cohort"))
        assert last["y"] + last["height"] <= frame["y"] + frame["height"]
        assert len(re.findall(rb"/Type /Page\b", page.pdf())) >= 3
        assert (
            page.evaluate("getComputedStyle(document.querySelector('tr.suspect')).printColorAdjust")
            == "exact"
        )
        assert tuple(pixels(page, "tr.suspect")[3, -5]) == (255, 233, 199)


def test_it_fits_a_phone(browser, cohort):
    with watched_page(browser, cohort, width=360, height=740) as page:
        page.click("text=long_long")
        assert page.locator("#summary h2").bounding_box()["y"] < 740
        for _ in range(2):
            for part in ("html", ".scroller", "#chosen"):
                assert page.locator(part).evaluate("(one) => one.scrollWidth - one.clientWidth") == 0, part
            page.click("#toggle-viewer")


@pytest.mark.parametrize("scan_data", [True, False])
def test_a_bent_vessel_is_straightened_with_its_stenosis_marked(browser, tmp_path, scan_data):
    """A quarter circle, 6 mm wide and 3 mm at 30% of its way, beside a plain tube. The grid is oblique."""
    affine = np.array([[0, -0.4, 0.3, 9], [0, 0.3, 0.4, -20], [0.8, 0, 0, 5], [0, 0, 0, 1]])
    z, y, x = np.indices((32, 90, 90)) * np.array([0.8, 0.5, 0.5])[:, None, None, None]
    along = np.arctan2(y, x) / (np.pi / 2)
    bent = np.hypot(np.hypot(x, y) - 36, z - 7) <= 3 - 1.5 * np.exp(-(((along - 0.3) / 0.06) ** 2))
    mask = bent | (np.hypot(y - 10, z - 19) <= 2) & (x < 30)
    for name, voxels in {"scan": mask * np.int16(200) + 50, "mask": mask}.items():
        write_nifti(tmp_path / f"{name}.nii.gz", voxels, Grid(mask.shape, affine))
    write_report(tmp_path / "scan.nii.gz", tmp_path / "mask.nii.gz", tmp_path / "a.html", scan_data=scan_data)
    with watched_page(browser, (tmp_path / "a.html").as_uri()) as page:
        page.click("#toggle-viewer")
        wait_for_viewer(page)
        distance, diameter, percent, healthy = map(
            float, re.findall(r"\d[\d.]*", page.inner_text("#narrowest"))
        )
        assert [diameter, percent / 10, healthy] == pytest.approx([3, 5, 6], abs=0.4)
        share = distance / (18 * np.pi)
        assert min(share, 1 - share) == pytest.approx(0.3, abs=0.02)

        picture = pixels(page, "#straightened")[:, 46:-16]
        is_marker = (np.abs(picture - (255, 122, 217)) < 12).all(axis=-1)
        marked = round(np.nonzero(is_marker)[1].mean())
        assert marked / picture.shape[1] == pytest.approx(share, abs=0.02)
        lumen = (picture[:84, :, 0] > 128) & ~is_marker[:84]
        widths = lumen.sum(axis=0)
        assert widths[marked + 3] / np.median(widths) == pytest.approx(0.5, abs=0.1)
        assert (lumen.T @ np.arange(84) / widths)[20:-20] == pytest.approx(41.5, abs=4)

        page.click("#straightened", position={"x": 46 + marked, "y": 40})
        place = [float(value) for value in re.findall(r"-?\d+\.\d", page.inner_text("#position"))]
        turn = 0.3 * np.pi / 2
        assert place == pytest.approx(
            (affine @ [7 / 0.8, 72 * np.sin(turn), 72 * np.cos(turn), 1])[:3], abs=1.2
        )
        page.mouse.click(*on_screen(page, "solid", page.evaluate("straightened.vessels[1].points[20]")))
        assert re.search(r": (3\.[89]|4)[\d.]* mm wide, with no stenosis", page.inner_text("#narrowest"))
