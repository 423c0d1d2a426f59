"""A real Chromium for the pages' tests and benchmarks."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@contextmanager
def watched_page(browser, url, *, home=None, width=1200, height=700):
    """A request outside `home`, a script error, a breach of the page's policy or a dialog is a failure."""
    page = browser.new_page(viewport={"width": width, "height": height}, offline=url.startswith("file:"))
    page.set_default_timeout(60_000)
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on(
        "console", lambda message: "Content Security Policy" in message.text and faults.append(message.text)
    )
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.goto(url)
    try:
        yield page
    finally:
        page.close()
    assert [one for one in requests if not one.startswith(("data:", home or url))] == []
    assert not faults, faults


def pixels(page, selector):
    return np.asarray(Image.open(io.BytesIO(page.locator(selector).first.screenshot())).convert("RGB"), int)


def on_screen(page, pane, point):
    """The pixel of the window at which a pane of the viewer shows a point (z, y, x)."""
    return page.evaluate(
        """async ([name, point]) => {
            await viewer.redraw();
            const pane = viewer.panes.find((one) => one.element.dataset.pane === name);
            const { left, top } = pane.canvas.getBoundingClientRect();
            const [x, y] = pane.toScreen(point);
            return [left + x, top + y];
        }""",
        [pane, [int(index) for index in point]],
    )


def drag(page, start, stop, button="left", steps=4):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*stop, steps=steps)
    page.mouse.up(button=button)
