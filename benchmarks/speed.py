"""Every command and its Python function, on inputs small and large, and then beside the peers.

python benchmarks/speed.py [--nnunet PYTHON_ENV] [--head BrainMRA] [PART ...]

A command's time is that of its whole process. A function's time leaves out starting Python and importing.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from nnunet_peer import Peer, add_nnunet_flag
from timing import Run, run_command, run_python

from vesselseg.phantoms.dataset import write_phantom_dataset

WORKLOADS = {
    "small": {"kind": "mra", "shape": (96, 96, 64), "labelled": 2, "test": 1},
    "head": {"kind": "mra", "shape": (320, 320, 247), "labelled": 2, "test": 1},
    "ct": {"kind": "ct", "shape": (512, 512, 300), "labelled": 2, "test": 1},
    "classes": {"kind": "mra", "shape": (192, 192, 128), "labelled": 2, "test": 1, "sided": True},
    "folder": {"kind": "mra", "shape": (96, 96, 64), "labelled": 50, "test": 50},
}
PEER_PARTS = ["planning", "prediction", "frangi", "metrics"]
_STEPS = 100
_CALL = """
import json, sys, time, vesselseg
function, (positional, keywords) = getattr(vesselseg, sys.argv[1]), json.loads(sys.argv[2])
start = time.perf_counter()
function(*positional, **keywords)
print(time.perf_counter() - start)
"""


def run_function(name: str, *positional: object, **keywords: object) -> Run:
    run = run_python(_CALL, name, json.dumps([positional, keywords], default=str))
    return Run(float(run.output.split()[-1]), run.peak_gb, run.output)


def time_workload(root: Path, name: str) -> None:
    data = write_phantom_dataset(root / name, seed=7, variety=0.3, **WORKLOADS[name])
    scans, labels, one, two = data / "imagesTs", data / "labelsTs", root / "command", root / "function"
    model, masks = one / name / "UNetTrainer", one / "masks"
    jobs = [
        (
            ["plan-and-preprocess", "-d", data, "--workdir", one],
            "plan_and_preprocess",
            [data],
            {"workdir": two},
        ),
        (
            ["train", data, "all", "--steps", _STEPS, "--workdir", one],
            "train",
            [data],
            {"steps": _STEPS, "workdir": two},
        ),
        (["predict", "-i", scans, "-o", masks, "-m", model], "predict", [scans, two / "masks", model], {}),
        (["evaluate", labels, masks, "-o", one / "scores"], "evaluate", [labels, masks, two / "scores"], {}),
        (["draft", "-i", scans, "-o", one / "drafts"], "draft", [scans, two / "drafts"], {}),
        (["measure", "-i", labels, "-o", one / "measures"], "measure", [labels, two / "measures"], {}),
        (
            ["report", "-i", scans, "-p", labels, "-o", one / "r.html"],
            "write_report",
            [scans, labels, two / "r.html"],
            {},
        ),
    ]
    if name == "small":  # these do not depend on the size of the scans
        jobs.append(
            (["export", "-m", model, "-o", one / "m.onnx"], "export_onnx", [model, two / "m.onnx"], {})
        )
    for words, function, positional, keywords in jobs:
        command, call = run_command(*words), run_function(function, *positional, **keywords)
        print(f"{name:8} {words[0]:20} command {command}; function {call}", flush=True)
    for folder in (data, one, two):
        shutil.rmtree(folder)


def compare(job: str, ours: Run, theirs: Run | None) -> None:
    beside = f"; nnU-Net {theirs}; {theirs.seconds / ours.seconds:.1f}× faster" if theirs else ""
    print(f"{job}: {ours}{beside}", flush=True)


def time_planning(root: Path, peer: Peer | None) -> None:
    data = write_phantom_dataset(
        root / "six", kind="mra", labelled=6, shape=(512, 512, 100), spacing_jitter=0.45
    )
    ours = run_command("plan-and-preprocess", "-d", data, "--workdir", root / "work")
    compare("Planning six 512×512×100 scans of mixed spacing", ours, peer and peer.plan_and_preprocess(data))


def time_prediction(root: Path, peer: Peer | None, data: Path | None) -> None:
    data = data or write_phantom_dataset(root / "heads", **WORKLOADS["head"])
    (root / "scan").mkdir()
    shutil.copy(max((data / "imagesTr").iterdir()), root / "scan")
    work, runs = root / "work", {}
    run_command("plan-and-preprocess", "-d", data, "--workdir", work)
    for trainer in ("UNetTrainer", "HessNetTrainer"):
        run_command("train", data, 0, "-tr", trainer, "--steps", 3 * _STEPS, "--workdir", work)
        words = [
            "predict",
            "-i",
            root / "scan",
            "-o",
            root / "masks",
            "-m",
            work / data.name / trainer,
            "--overwrite",
        ]
        for precision in ("auto", "fp32"):
            three = sorted(
                (run_command(*words, "--precision", precision) for _ in range(3)), key=lambda run: run.seconds
            )
            runs[f"Predicting one head, {trainer}, precision {precision}"] = three[1]
    theirs = None
    if peer:
        peer.plan_and_preprocess(data)
        theirs = peer.predict(peer.model(), root / "scan", root / "peer_masks", mirror=False)
    for job, ours in runs.items():
        compare(job, ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join([*WORKLOADS, *PEER_PARTS])} (default: all)"
    )
    parser.add_argument(
        "--head", type=Path, help="a dataset of real head scans to predict, in place of phantoms"
    )
    add_nnunet_flag(parser, required=False)
    arguments = parser.parse_args()
    print(f"vesselseg --help: {run_command('--help')}", flush=True)
    for part in arguments.parts or [*WORKLOADS, *PEER_PARTS]:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            peer = arguments.nnunet and Peer(arguments.nnunet, root / "nnunet")
            if part == "planning":
                time_planning(root, peer)
            elif part == "prediction":
                time_prediction(root, peer, arguments.head)
            elif part in PEER_PARTS:
                script = {"frangi": "draft.py", "metrics": "metrics.py"}[part]
                subprocess.run([sys.executable, Path(__file__).with_name(script)], check=True)
            else:
                time_workload(root, part)


if __name__ == "__main__":
    main()
