"""The page in a real Chromium, with WebGL in software."""

import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from report_cases import bar, write_cohort

from vesselseg.report.report import write_report

FLAGS = [
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
MARKUP_CASE = "a &amp; {{ b }} 'ü'" if os.name == "nt" else '<img src=x onerror=alert(1)> "{{ b }}" &amp; ü'
MARKUP_CLASS = "</script><!--<b>artery</b>"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not executable:
        pytest.skip("There is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=FLAGS)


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
    """Any request beyond the file itself, any script error and any dialog fails the test."""
    page = browser.new_page(viewport={"width": 1200, "height": 700}, offline=True)
    page.set_default_timeout(120_000)
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [report.as_uri()]
    assert not faults


def names(page):
    return page.locator("#cases .name:visible").all_inner_texts()


def pixels(page, selector):
    return np.asarray(Image.open(io.BytesIO(page.locator(selector).first.screenshot())).convert("RGB"), int)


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
    page.click("#layers [value=Scan]")
    assert not any(map(len, error_columns(pixels(page, "#pictures .stack"))))


def test_the_viewer_draws_slices_and_3d_and_follows_the_choice(page):
    page.click("#toggle-viewer")
    assert "8-bit" in wait_for_viewer(page)
    slices = pixels(page, "#slices")
    axial = slices[:, : slices.shape[1] // 3]
    missed, false = error_columns(axial)
    assert min(len(missed), len(false)) > 200
    assert missed.max() < false.min()
    assert len(np.unique(axial[np.ptp(axial, axis=-1) == 0])) > 15  # the scan's ramp of greys
    assert min(map(len, error_columns(pixels(page, "#solid")))) > 200

    rows = np.nonzero(axial[:, int(missed.mean()), 2] > axial[:, int(missed.mean()), 0] + 60)[0]
    page.click("#slices", position={"x": missed.mean(), "y": rows.mean()})
    name, _, place = page.inner_text("#position").partition(" at ")
    assert (name, float(place.split(",")[0])) == ("Missed", pytest.approx(20, abs=0.6))

    page.click("text=case 9")
    assert "no scan" in wait_for_viewer(page)
    missed, false = error_columns(pixels(page, "#solid"))
    assert len(missed) > 20
    assert not len(false)


def test_without_webgl_the_viewer_says_so(page):
    page.evaluate("() => { HTMLCanvasElement.prototype.getContext = () => null; }")
    page.click("#toggle-viewer")
    assert "needs a browser with WebGL 2" in wait_for_viewer(page)
