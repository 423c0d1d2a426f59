"""`vesselseg edit` and `vesselseg annotate edit`: serve the editor until it is stopped."""

import os
import sys
import threading
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vesselseg.annotation.editor.server import Address, serve
from vesselseg.annotation.editor.sources import MaskSource, ProjectSource, Source
from vesselseg.classical.regions import Regions
from vesselseg.datasets.finding import Sources
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike


def edit(
    scans: Sources,
    predictions: Sources,
    output: PathLike | None = None,
    *,
    labels: Labels | PathLike | None = None,
    channel: int | str | None = None,
    masks: PathLike | None = None,
    port: int | None = None,
    browser: bool = True,
) -> dict[str, Path]:
    """Correct masks in the browser, until Ctrl+C. The given masks are never changed.

    Parameters
    ----------
    scans, predictions : path or list of paths
        Files, folders or patterns of each. Probabilities that `predict` saved beside the masks are used.
    output : path, optional
        The folder for the corrected masks. By default `edited/` beside the given ones.
    labels : Labels or path, optional
        The classes, or a dataset.json that names them. By default the one beside the masks' folder.
    channel : int or str, optional
        Of scans that hold several channels, the one to show: its number, from 1, or its name.
    masks : path, optional
        Vessels can be added only within these masks: a file, or a folder with one for each case.
    port : int, optional
        On the loopback address. By default 8765, or any free one if that is taken.
    browser : bool
        Whether to open the page. Its address is printed either way.

    Returns
    -------
    dict of str to Path
        The file of each case that has been corrected or accepted.
    """
    source = MaskSource(scans, predictions, output, labels=labels, channel=channel, regions=Regions(masks))
    _run(source, port, browser)
    return {name: source.target(name) for name in source.names if source.target(name).exists()}


def annotate_edit(
    project: PathLike, cases: str | Sequence[str] = (), *, port: int | None = None, browser: bool = True
) -> dict[str, str]:
    """Correct and accept a project's drafts in the browser, until Ctrl+C.

    Parameters
    ----------
    project : path
        The folder of an annotation project.
    cases : str or sequence of str, optional
        By default all that are handed out.
    port : int, optional
        On the loopback address. By default 8765, or any free one if that is taken.
    browser : bool
        Whether to open the page. Its address is printed either way.

    Returns
    -------
    dict of str to str
        Each case's state at the end: "to do", "edited" or "accepted".
    """
    source = ProjectSource(project, cases)
    _run(source, port, browser)
    return {name: source.state(name) for name in source.names}


def _run(source: Source, port: int | None, browser: bool) -> None:
    with serve(source, port) as address, suppress(KeyboardInterrupt):
        if len(source.names) == 1:
            with address.bench.opened(source.names[0]):
                pass  # so that a bad file is refused here, and not in the page
        _announce(address)
        if browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=[address.ticket_url], daemon=True).start()
        while True:
            time.sleep(1)


def _announce(address: Address) -> None:
    lines = [f"The editor is at {address.url}", "Every action is saved at once. Press Ctrl+C here to stop."]
    if "SSH_CONNECTION" in os.environ:
        tunnel = f"ssh -N -L {address.port}:127.0.0.1:{address.port} USER@THIS_MACHINE"
        lines.append(f"To reach it from your own computer, first run this there: {tunnel}")
    print("\n".join(lines), flush=True)


def _has_screen() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform != "linux" or bool(os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"})
