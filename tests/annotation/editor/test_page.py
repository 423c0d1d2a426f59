"""The editor in a real Chromium, used by mouse and keys."""

import os

import numpy as np
import pytest
from browsers import CHROMIUM, chromium, drag, on_screen, pixels, watched_page
from editor_cases import (
    BLOB,
    BRANCH,
    DRAFT,
    GRID,
    MISSED,
    SPECK,
    TRUNK,
    TWIG,
    dice,
    unflipped,
    write_cases,
    write_project,
)

from vesselseg import annotate_status
from vesselseg.annotation.editor.server import serve
from vesselseg.annotation.editor.sources import MaskSource, ProjectSource
from vesselseg.io.labels import read_labels

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="There is no Chromium on PATH")

MARKUP = "a &amp; {{ b }}" if os.name == "nt" else '<img src=x onerror=alert(1)> "{{ b }}" &amp; ü'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def address(tmp_path):
    with serve(MaskSource(*write_cases(tmp_path, [MARKUP])), 0) as served:
        yield served


@pytest.fixture
def page(browser, address):
    with watched_page(browser, address.url) as opened:
        settled(opened)
        yield opened


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page.text_content("#message")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return settled(page)


def click(page, pane, point):
    page.mouse.click(*on_screen(page, pane, point))
    return settled(page)


def shown(page):
    """The mask that the page holds."""
    keys, codes = page.evaluate(
        "[[...viewer.volume.keys], [...viewer.volume.keys].map((key) => viewer.volume.codes[key])]"
    )
    mask = np.zeros(DRAFT.shape, int)
    mask.put(keys, codes)
    return mask


def red(page, pane):
    picture = pixels(page, f"[data-pane={pane}]")
    return int((picture[..., 0] > 1.3 * picture[..., 1]).sum())


def test_a_draft_is_corrected_by_clicks_and_outlasts_the_tab(page, address):
    assert page.inner_text("#case") == f"1/1 · {MARKUP} · to do"
    assert all(button.locator("kbd").is_visible() for button in page.locator("[data-tool]").all())
    before = red(page, "solid")
    press(page, "d")
    assert click(page, "solid", (4, 30, 33)) == f"{BLOB.sum()} voxels removed."
    assert np.array_equal(shown(page), DRAFT & ~BLOB) and red(page, "solid") < before
    assert page.inner_text("[data-pane=axial]") in ("Axial 4 / 24", "Axial 5 / 24", "Axial 6 / 24")

    press(page, "l")
    click(page, "solid", (12, 10, 45))
    assert page.evaluate("viewer.cursor") == pytest.approx([12, 10, 45], abs=1)
    page.evaluate("viewer.moveTo([12, 10, 45])")
    page.click("text=Remove a branch")
    click(page, "axial", (12, 16, 20))
    before = red(page, "axial")
    press(page, "t")
    click(page, "axial", (12, 10, 40))
    assert "other end" in page.inner_text("#hint")
    click(page, "axial", (12, 42, 40))
    corrected = shown(page)
    assert dice(corrected > 0, TRUNK | MISSED) > 0.97 and red(page, "axial") > before

    page.reload()
    settled(page)
    assert np.array_equal(shown(page), corrected)
    press(page, "z", "Control+z", "z")
    assert np.array_equal(shown(page), DRAFT) and page.is_disabled("#undo")
    press(page, "y", "Control+Shift+z", "y")
    assert "Every case is accepted" in press(page, "Control+Enter")
    assert np.array_equal(unflipped(read_labels(address.bench.source.target(MARKUP)).voxels), corrected)


def test_brush_eraser_classes_threshold_and_thick_slices(page):
    page.evaluate("viewer.moveTo([12, 10, 45])")
    press(page, "c")
    page.select_option("#class", label="Class 2")
    click(page, "axial", (12, 16, 20))
    assert dice(shown(page) == 2, BRANCH | TWIG) > 0.95

    press(page, "z", "b", "[", "[", "[")
    drag(page, on_screen(page, "axial", (12, 45, 5)), on_screen(page, "axial", (12, 45, 25)), steps=2)
    settled(page)
    assert np.argwhere(shown(page) == 2).tolist() == [[12, 45, x] for x in range(5, 26)]
    press(page, "e", "]", "]")
    assert click(page, "axial", (12, 45, 10)) == "3 voxels removed."

    press(page, "z", "z", "h")
    for amount, is_right in [
        ("-0.9", lambda mask: mask.sum() < 0.6 * DRAFT.sum()),
        ("0.5", lambda mask: mask[12, 42, 40]),
    ]:
        page.fill("#amount", amount)
        assert "on the scan" in settled(page) and is_right(shown(page))
    press(page, "z")
    assert np.array_equal(shown(page), DRAFT) and page.input_value("#amount") == "0"

    press(page, "d")
    assert "Nothing is marked" in click(page, "axial", (12, 30, 33))
    press(page, "m", "f")
    assert page.locator("[data-pane]:visible").bounding_box() == page.locator("#panes").bounding_box()
    page.check("#and-smaller")
    click(page, "axial", (12, 30, 33))
    assert np.array_equal(shown(page), DRAFT & ~BLOB & ~SPECK)


def test_a_second_tab_cannot_overwrite_the_first_unseen(browser, page, address):
    with watched_page(browser, address.url) as second:
        settled(second)
        press(page, "d")
        click(page, "solid", (4, 30, 33))
        assert "changed in another tab" in press(second, "Control+Enter")
        assert np.array_equal(shown(second), DRAFT & ~BLOB)
        assert address.bench.states() == {MARKUP: "edited"}


def test_places_a_checked_region_and_accept_lead_through_a_project(browser, tmp_path):
    study = write_project(tmp_path, "ab")
    with (
        serve(ProjectSource(study), 0) as address,
        watched_page(browser, address.ticket_url, home=f"http://127.0.0.1:{address.port}/") as page,
    ):
        settled(page)
        assert press(page, "n").startswith("1 of 2. A loose piece")
        cursor = tuple(page.evaluate("viewer.cursor"))
        assert BLOB[cursor] and page.inner_text("#position").startswith("artery at 33.0, 3")
        press(page, "k")
        click(page, "axial", cursor)
        assert "No further place" in press(page, "n")  # the box holds the speck too
        page.click("text=Accept only the checked regions")
        assert settled(page) == "a is accepted. This is the next case."
        assert page.locator("#case option").all_inner_texts() == ["1/2 · a · accepted", "2/2 · b · to do"]
        press(page, "d")
        click(page, "solid", (4, 30, 33))
        press(page, "Control+Enter")
    cases = annotate_status(study).cases
    assert cases["origin"].tolist() == ["reviewed", "corrected"]
    assert cases["checked_share"][0] < cases["checked_share"][1] == 1
    assert np.array_equal(
        unflipped(read_labels(study / "labelsTr/b.nii.gz", onto=GRID).voxels), DRAFT & ~BLOB
    )
