"""Every command and its Python function, on inputs small and large, beside the peers.

python benchmarks/speed.py [--nnunet PYTHON_ENV] [--skan PYTHON_ENV] [--head BrainMRA] [--steps N] [PART ...]

A command's time is that of its whole process. A function's time leaves out starting Python and importing.
Both sides use a GPU if there is one; CUDA_VISIBLE_DEVICES="" hides it.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from nnunet_peer import Peer, add_nnunet_flag
from timing import Run, beside, run_command
from workloads import WORKLOADS, time_workload

from vesselseg.phantoms.dataset import write_phantom_dataset

SCRIPTS = {"frangi": "draft.py", "metrics": "metrics.py", "graph": "measure.py"}
PARTS = [*WORKLOADS, "planning", "heads", *SCRIPTS]


def time_planning(root: Path, peer: Peer | None) -> None:
    data = write_phantom_dataset(
        root / "six", kind="mra", labelled=6, shape=(512, 512, 100), spacing_jitter=0.45
    )
    ours = run_command("plan-and-preprocess", "-d", data, "--workdir", root / "work")
    print(
        "Planning six 512×512×100 scans of mixed spacing:",
        beside(ours, peer and peer.plan_and_preprocess(data)),
    )


def median_run(*words: object) -> Run:
    return sorted((run_command(*words) for _ in range(3)), key=lambda run: run.seconds)[1]


def time_heads(root: Path, peer: Peer | None, data: Path | None, count: int, steps: int | None) -> None:
    """Train fold 0 by default with the whole budget, and predict `count` heads with that model."""
    data = data or write_phantom_dataset(root / "heads", **WORKLOADS["head"])
    scans, work, runs = root / "scans", root / "work", {}
    scans.mkdir()
    for number, scan in enumerate(islice(cycle(sorted(data.glob("images*/*"))), count)):
        shutil.copy(scan, scans / f"head{number}_0000.nii.gz")
    run_command("plan-and-preprocess", "-d", data, "--workdir", work)
    for trainer in ("UNetTrainer", "HessNetTrainer"):
        training = run_command(
            "train", data, 0, "-tr", trainer, "--workdir", work, *(["--steps", steps] if steps else [])
        )
        print(f"Training {trainer}: {training}; {training.output.strip().rpartition(': ')[2]}", flush=True)
        words = [
            "predict",
            "-i",
            scans,
            "-o",
            root / "masks",
            "-m",
            work / data.name / trainer,
            "--overwrite",
        ]
        for precision in ("auto", "fp32"):
            runs[f"{trainer}, precision {precision}"] = median_run(*words, "--precision", precision)
    theirs = None
    if peer:
        peer.plan_and_preprocess(data)
        theirs = peer.predict(peer.model(), scans, root / "peer_masks", mirror=False)
    for job, ours in runs.items():
        print(f"Predicting {count} of the heads, {job}: {beside(ours, theirs)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--head", type=Path, help="for `heads`: a dataset of real scans, in place of phantoms"
    )
    parser.add_argument("--count", type=int, default=1, help="for `heads`: how many to predict (default: 1)")
    parser.add_argument("--steps", type=int, help="train for this long, not for the default")
    parser.add_argument("--until", metavar="FUNCTION", help="end a workload after this job, such as predict")
    parser.add_argument("--skan", metavar="PYTHON_ENV", help="for `graph`: an environment with skan")
    add_nnunet_flag(parser, required=False)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for word in ("--help", "list"):
        print(f"vesselseg {word}: {median_run(word)}", flush=True)
    for part in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            peer = arguments.nnunet and Peer(arguments.nnunet, root / "nnunet")
            if part in WORKLOADS:
                time_workload(root, part, peer, arguments.steps, arguments.until)
            elif part == "planning":
                time_planning(root, peer)
            elif part == "heads":
                time_heads(root, peer, arguments.head, arguments.count, arguments.steps)
            else:
                flags = ["--skan", arguments.skan] if part == "graph" and arguments.skan else []
                subprocess.run([sys.executable, Path(__file__).with_name(SCRIPTS[part]), *flags], check=True)


if __name__ == "__main__":
    main()
