"""Kill each long command at random moments, run it again, and compare with an unbroken run.

python benchmarks/crashes.py [--kills 20] [COMMAND ...]   such as train or "annotate accept"

Each kill hits a run that carries on from the one before; one that ends is checked and started afresh.
"""

import argparse
import gzip
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from safetensors.numpy import load_file

from vesselseg.annotation.project.editor_files import ITK_SNAP
from vesselseg.phantoms.dataset import write_phantom_dataset

# Checkpoints come every 30 s in real use. Here they come often, so that kills also land inside them.
_EAGER = """
import sys
from vesselseg.cli.main import main
if sys.argv[1] == "train":
    from vesselseg.trainers.engine import loop
    loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_COST = 0.3, 1
sys.exit(main())
"""
_TIMED = ("log.csv", "checkpoint.pt", "progress.png", "fingerprint.json")  # these hold clock times
_NEEDS = {
    "train": ["plan-and-preprocess"],
    "predict": ["plan-and-preprocess", "train"],
    "evaluate": ["plan-and-preprocess", "train", "predict"],
    "annotate accept": ["annotate start"],
}


def finishes(words: list[object], seconds: float | None = None) -> bool:
    try:
        done = subprocess.run(
            [sys.executable, "-c", _EAGER, *map(str, words)], capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:  # which has sent SIGKILL
        return False
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stderr.decode()}")
    return True


def content(path: Path) -> object:
    """Raises if the file is damaged."""
    if path.suffix in (".npz", ".pt"):
        with zipfile.ZipFile(path) as archive:
            return [archive.read(name) for name in archive.namelist()]
    if path.suffix == ".safetensors":
        return {name: weights.tobytes() for name, weights in load_file(path).items()}
    return {".gz": gzip.decompress, ".json": json.loads}.get(path.suffix, bytes)(path.read_bytes())


def results(folder: Path) -> dict[Path, object]:
    files = [path for path in folder.rglob("*") if path.is_file()]
    files = [path for path in files if not any(part[0] == "." for part in path.relative_to(folder).parts)]
    files = [path for path in files if "replaced" not in path.relative_to(folder).parts]  # named by the clock
    contents = {path: content(path) for path in files}
    return {path: value for path, value in contents.items() if path.name not in _TIMED}


def survives(words: list[object], output: Path, kills: int) -> bool:
    before = output.with_name(f"before {output.name}")
    output.mkdir(parents=True, exist_ok=True)
    shutil.copytree(output, before)
    began = time.perf_counter()
    finishes(words)
    whole, expected = time.perf_counter() - began, results(output)
    same = True
    while kills:
        shutil.rmtree(output)
        shutil.copytree(before, output)
        while not finishes(words, random.uniform(0.2, 1) * whole if kills else None):
            results(output)
            kills -= 1
        same &= results(output) == expected
    shutil.rmtree(before)
    return same


def correct_drafts(project: Path, labels: Path) -> list[str]:
    """True labels stand in for a person's corrections. Gives the cases."""
    cases = sorted(case_folder.name for case_folder in project.glob("to_correct/*"))
    for case in cases:
        shutil.copyfile(labels / f"{case}.nii.gz", project / "to_correct" / case / ITK_SNAP.format(case))
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commands", nargs="*")
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        data = write_phantom_dataset(root / "data", kind="mra", labelled=12, shape=(96, 96, 64))
        scans, labels, work, run = data / "imagesTr", data / "labelsTr", root / "work", root / "work/data/run"
        small = ["--steps", 250, "--set", "patch_size=24,24,24", "batch_size=2"]
        out = {name: root / name for name in ("predict", "evaluate", "draft", "measure", "report")}
        project = root / "project"
        out |= {
            "plan-and-preprocess": work,
            "train": run,
            "annotate start": project,
            "annotate accept": project,
        }
        commands = {
            "plan-and-preprocess": ["-d", data, "--workdir", work],
            "train": [data, 0, "--name", "run", "--workdir", work, *small],
            "predict": ["-i", scans, "-o", out["predict"], "-m", run, "--save-probabilities"],
            "evaluate": [labels, out["predict"], "-o", out["evaluate"]],
            "draft": ["-i", scans, "-o", out["draft"]],
            "measure": ["-i", labels, "-o", out["measure"]],
            "report": ["-i", scans, "-p", labels, "-o", out["report"] / "report.html"],
            "annotate start": [project, "-i", scans, "-n", 8],
            "annotate accept": [project],
        }
        chosen = arguments.commands or list(commands)
        for name, words in commands.items():
            if name == "annotate accept":
                words += correct_drafts(project, labels)
            if name not in chosen:
                if any(name in _NEEDS.get(one, ()) for one in chosen):
                    finishes([*name.split(), *words])
                continue
            same = survives([*name.split(), *words], out[name], arguments.kills)
            print(
                f"{name}: {arguments.kills} kills, no damage, {'the same' if same else 'OTHER'} results",
                flush=True,
            )


if __name__ == "__main__":
    main()
