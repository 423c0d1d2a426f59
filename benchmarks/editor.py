"""The editor's speed in a real Chromium, what 30 scripted actions achieve, and how exact a traced vessel is.

python benchmarks/editor.py speed SCAN [--draft MASK] [--region MASK]
python benchmarks/editor.py correct SCAN TRUTH [--draft MASK] [--region MASK]
python benchmarks/editor.py trace [--seeds N ...]

Without --draft, the scan is drafted by `draft_scan`. A region confines the draft, the truth and the tools.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scripted_corrector import Corrector

from vesselseg import draft_scan
from vesselseg.analysis.graph.extraction import extract_graph
from vesselseg.analysis.metrics.scores import score_pair
from vesselseg.analysis.sparse.voxels import VoxelSet
from vesselseg.annotation.editor.places import find_places
from vesselseg.annotation.editor.sources import read_probability
from vesselseg.annotation.editor.tracing import trace_vessel
from vesselseg.annotation.editor.volume import Volume
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.labels import read_mask
from vesselseg.io.scans import read_scan
from vesselseg.phantoms.generator import make_phantom

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from browsers import chromium, drag, on_screen

ACTIONS = 30
REPEATS = 5
SHORTEST_TRACE = 12  # voxels

# From each release of a mouse button or key, or of the slider, until its result is drawn.
STOPWATCH = """
const begin = () => (window.began = performance.now());
for (const type of ["pointerup", "keydown", "change"]) addEventListener(type, begin, true);
new MutationObserver(() => (window.ended = performance.now())).observe(document.body, { attributes: true });
"""


def load(arguments: argparse.Namespace) -> tuple[Volume, Grid]:
    scan = read_scan(arguments.scan)
    region = arguments.region and read_mask(arguments.region, scan.grid)
    mask = read_mask(arguments.draft, scan.grid) if arguments.draft else draft_scan(scan, region=region).mask
    probability = arguments.draft and read_probability(
        arguments.draft.parent / "probabilities" / arguments.draft.name, scan.grid
    )
    layout = nearest_layout(scan.grid.affine)
    scan_voxels, mask, probability, region = (
        None if array is None else np.ascontiguousarray(layout.apply(array))
        for array in (scan.voxels, mask.astype(np.uint8), probability, region)
    )
    return Volume(scan_voxels, mask, layout.reorder(scan.grid.spacing), probability, region), scan.grid


def correct(arguments: argparse.Namespace) -> None:
    volume, grid = load(arguments)
    layout = nearest_layout(grid.affine)
    truth = np.ascontiguousarray(layout.apply(read_mask(arguments.truth, grid)))
    if volume.region is not None:
        truth &= volume.region

    def scores() -> tuple[float, float]:
        found = score_pair(layout.undo(truth).view(np.uint8), layout.undo(volume.mask), grid.affine)[1]
        return 1 - found["clDice"], found["Dice"]

    places = [np.array(place.point) for place in find_places(volume)[:20]]
    boxes = [tuple(map(slice, np.maximum(point - 6, 0), point + 7, strict=True)) for point in places]
    corrector, first = Corrector(volume, truth), scores()
    wrong = np.zeros(volume.shape, bool)
    wrong.put(corrector.line[~truth.take(corrector.line)], True)
    wrong.put(corrector.true_line[volume.mask.take(corrector.true_line) == 0], True)
    print(f"{sum(wrong[box].sum() >= 3 for box in boxes)} of the first {len(boxes)} places show an error")
    errors = [corrector.error]
    while len(corrector.taken) < ACTIONS and corrector.act():
        errors.append(corrector.error)
    last = scores()
    halved = next(
        (count for count, error in enumerate(errors) if error <= errors[0] / 2), "no number of these"
    )
    print(
        f"1 - clDice {first[0]:.3f} -> {last[0]:.3f} ({last[0] / first[0]:.0%}), halved by {halved} actions"
    )
    print(f"Dice {first[1]:.3f} -> {last[1]:.3f}; {dict(Counter(action.tool for action in corrector.taken))}")
    print("After each action:", *(f"{error:.3f}" for error in errors[1:]))


def trace(arguments: argparse.Namespace) -> None:
    """Each segment of a phantom's tree is traced between its ends, on an empty mask."""
    for kind, shape in {"mra": (96, 96, 64), "ct": (96, 96, 64), "microscopy": (96, 96, 32)}.items():
        dices, radii = [], []
        for seed in arguments.seeds:
            phantom = make_phantom(kind, shape=shape, seed=seed, variety=0.5)
            spacing, truth = phantom.grid.spacing, np.ascontiguousarray(phantom.labels)
            volume = Volume(np.ascontiguousarray(phantom.image), np.zeros_like(truth), spacing)
            keys = np.flatnonzero(truth)
            graph = extract_graph(VoxelSet(volume.points_of(keys)), Grid(shape, np.diag([*spacing, 1])))
            owners = graph.segments[graph.owners(volume.points_of(keys) * spacing)]
            for segment in np.flatnonzero(graph.lengths > SHORTEST_TRACE * min(spacing))[:25]:
                ends = graph.points[[graph.firsts[segment], graph.lasts[segment]]] / spacing
                try:
                    found = trace_vessel(
                        volume, *np.rint(ends).astype(int).clip(0, np.subtract(shape, 1)).tolist()
                    )
                except InputError:
                    found = keys[:0]
                found, true = np.setdiff1d(found, keys[owners != segment]), keys[owners == segment]
                dices.append(2 * len(np.intersect1d(found, true)) / (len(found) + len(true)))
                radii.append(graph.mean_radii[segment] / min(spacing))
        groups = {"all": np.array(dices), "radius under 1.2 voxels": np.array(dices)[np.array(radii) < 1.2]}
        for title, group in groups.items():
            if len(group):
                print(
                    f"{kind}, {title}: {len(group)} vessels, Dice mean {group.mean():.3f}, median "
                    f"{np.median(group):.3f}, lowest {group.min():.2f}, {np.mean(group >= 0.85):.0%} at 0.85"
                )


def speed(arguments: argparse.Namespace) -> None:
    volume, grid = load(arguments)
    graph = volume.centrelines(volume.points_of(volume.vessel_keys()))
    ranked = np.argsort(-graph.lengths)
    paths = [
        np.rint(graph.points[graph.segments == one] / volume.spacing) for one in ranked[: 2 * REPEATS : 2]
    ]
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        draft = arguments.draft or Path(folder, "draft.nii.gz")
        if not arguments.draft:
            write_nifti(draft, nearest_layout(grid.affine).undo(volume.mask), grid)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        words = ["edit", "-i", arguments.scan, "-p", draft, "-o", Path(folder, "out"), "--no-browser"]
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "vesselseg", *words], stdout=subprocess.PIPE, text=True
        ) as editor:
            try:
                page.goto(next(line for line in editor.stdout if "http://" in line).split()[-1])
                page.wait_for_selector("body[aria-busy=false]")
                print(f"From the command to the first picture: {time.perf_counter() - start:.2f} s")
                for title, seconds in time_actions(page, paths).items():
                    print(f"{title}: median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
            finally:
                editor.send_signal(signal.SIGINT)


def time_actions(page, paths: list[np.ndarray]) -> dict[str, list[float]]:
    """Each tool on some of the longest vessels."""
    times = defaultdict(list)
    page.evaluate(STOPWATCH.strip() + " 0")

    def done(title: str) -> None:
        page.wait_for_selector("body[aria-busy=false]")
        times[title].append(page.evaluate("ended - began") / 1000)

    def at(point: np.ndarray) -> list[float]:
        page.evaluate("(point) => viewer.moveTo(point)", point.tolist())
        return on_screen(page, "axial", point)

    def undo() -> None:
        page.keyboard.press("z")
        done("undo")

    page.keyboard.press("n")
    done("first place to check")
    page.keyboard.press("0")
    for number, path in enumerate(paths):
        middle = path[len(path) // 2]
        for key, title in {"d": "remove a piece", "x": "remove a branch"}.items():
            page.keyboard.press(key)
            page.mouse.click(*at(middle))
            done(title)
            if key == "d":
                undo()
        page.keyboard.press("t")
        for end in path[[0, -1]]:
            page.mouse.click(*at(end))
        done("trace")
        page.keyboard.press("b")
        x, y = at(middle)
        drag(page, (x, y), (x + 40, y + 20))
        done("brush")
        page.keyboard.press("h")
        page.fill("#amount", str([-0.3, 0.3][number % 2]))
        done("threshold")
        undo()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for run, paths in {speed: ["scan"], correct: ["scan", "truth"], trace: []}.items():
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        for name in [*paths, "--draft", "--region"] if paths else []:
            command.add_argument(name, type=Path)
    command.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
