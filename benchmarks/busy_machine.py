"""How much longer each command takes while other programs keep half of the cores busy.

python benchmarks/busy_machine.py [--steps 60] [--only train predict]

Run it on a quiet machine, with OMP_NUM_THREADS unset. With GOMP_SPINCOUNT=300000, OpenMP waits as it does
by default, which shows what our shorter wait costs when nothing else runs.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from timing import run_command, run_python

from vesselseg.batch import usable_cores
from vesselseg.phantoms.dataset import write_phantom_dataset

_API = """
import sys, vesselseg
data, workdir, steps = sys.argv[1:]
vesselseg.train(data, trainer="HessNetTrainer", name="api", steps=int(steps), workdir=workdir)
"""


@contextmanager
def other_work(cores: int) -> Iterator[None]:
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def time_commands(data: Path, out: Path, steps: int, only: list[str]) -> dict[str, float]:
    scans, labels, work = data / "imagesTr", data / "labelsTr", ["--workdir", out]
    jobs: dict[str, list[object]] = {"plan-and-preprocess": ["-d", data, *work]}
    for trainer in ("UNetTrainer", "HessNetTrainer"):
        jobs[f"train {trainer}"] = [data, "all", "-tr", trainer, "--steps", steps, *work]
        jobs[f"predict {trainer}"] = ["-i", scans, "-o", out / trainer, "-m", out / data.name / trainer]
    jobs |= {
        "draft": ["-i", scans, "-o", out / "drafts"],
        "evaluate": [labels, labels, "-o", out / "scores"],
        "measure": ["-i", labels, "-o", out / "measures"],
        "report": ["-i", scans, "-p", labels, "-o", out / "report.html"],
    }
    needed = {"plan-and-preprocess", *only, *["train"] * ("predict" in only)}
    seconds = {
        name: run_command(command, *words).seconds
        for name, words in jobs.items()
        if (command := name.split()[0]) in needed or not only
    }
    if not only or "train" in only:
        seconds["train HessNetTrainer, in Python"] = run_python(_API, data, out, steps).seconds
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--only", nargs="+", default=[], metavar="COMMAND")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = write_phantom_dataset(Path(folder, "data"), kind="mra", labelled=2, shape=(192, 192, 96))
        quiet = time_commands(data, Path(folder, "quiet"), arguments.steps, arguments.only)
        with other_work(max(usable_cores() // 2, 1)):
            busy = time_commands(data, Path(folder, "busy"), arguments.steps, arguments.only)
    for name, seconds in quiet.items():
        print(f"{name:32} quiet {seconds:6.2f} s, busy {busy[name]:6.2f} s, {busy[name] / seconds:.1f}×")


if __name__ == "__main__":
    main()
