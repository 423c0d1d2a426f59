"""Each command and its Python function in turn, on one dataset of phantoms. `speed.py` runs this."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_peer import Peer
from timing import Run, beside, run_command, run_python

from vesselseg.phantoms.dataset import write_phantom_dataset

WORKLOADS = {
    "small": {"kind": "mra", "shape": (96, 96, 64), "labelled": 2, "test": 1},
    "head": {"kind": "mra", "shape": (320, 320, 247), "labelled": 2, "test": 1},
    "ct": {"kind": "ct", "shape": (512, 512, 300), "labelled": 2, "test": 1},
    "classes": {"kind": "mra", "shape": (192, 192, 128), "labelled": 2, "test": 1, "sided": True},
    "folder": {"kind": "mra", "shape": (96, 96, 64), "labelled": 50, "test": 50},
}
_CALL = """
import json, sys, time, vesselseg
function, (positional, keywords) = getattr(vesselseg, sys.argv[1]), json.loads(sys.argv[2])
start = time.perf_counter()
function(*positional, **keywords)
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Job:
    words: list[object]
    function: str
    positional: list[object]
    keywords: dict[str, object] = field(default_factory=dict)
    peer: Callable[[Peer], Run] | None = None

    def call(self) -> Run:
        run = run_python(_CALL, self.function, json.dumps([self.positional, self.keywords], default=str))
        return Run(float(run.output.split()[-1]), run.peak_gb, run.output)


def _flags(options: dict[str, object]) -> list[object]:
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def _pipeline(data: Path, out: Path, budget: dict[str, object]) -> Iterator[Job]:
    scans, labels, masks = data / "imagesTs", data / "labelsTs", out / "masks"
    model, work = out / data.name / "UNetTrainer", {"workdir": out}
    yield Job(
        ["plan-and-preprocess", "-d", data, *_flags(work)],
        "plan_and_preprocess",
        [data],
        work,
        lambda peer: peer.plan_and_preprocess(data),
    )
    yield Job(["train", data, 0, *_flags(work | budget)], "train", [data, 0], work | budget)
    yield Job(["compare", data, *_flags(work)], "compare_runs", [data], work)
    yield Job(
        ["predict", "-i", scans, "-o", masks, "-m", model],
        "predict",
        [scans, masks, model],
        peer=lambda peer: peer.predict(peer.model(), scans, peer.workdir / "masks", mirror=False),
    )
    yield Job(
        ["evaluate", labels, masks, "-o", out / "scores"],
        "evaluate",
        [labels, masks, out / "scores"],
        peer=lambda peer: peer.evaluate(labels, masks),
    )
    yield Job(["draft", "-i", scans, "-o", out / "drafts"], "draft", [scans, out / "drafts"])
    yield Job(["measure", "-i", labels, "-o", out / "measures"], "measure", [labels, out / "measures"])
    page = out / "report.html"
    yield Job(["report", "-i", scans, "-p", labels, "-o", page], "write_report", [scans, labels, page])
    if data.name == "small":  # these do not depend on the scans
        yield Job(["export", "-m", model, "-o", out / "m.onnx"], "export_onnx", [model, out / "m.onnx"])
        yield Job(["demo", out / "demo"], "run_demo", [out / "demo"])


def _annotation(data: Path, out: Path, budget: dict[str, object]) -> Iterator[Job]:
    """One round, in which a phantom's truth stands in for the corrected draft."""
    project, scans, truth = out / "project", data / "imagesTr", min((data / "labelsTr").iterdir())
    case = truth.name.removesuffix(".nii.gz")
    classes = list(json.loads((data / "dataset.json").read_bytes())["labels"])[1:]
    yield Job(
        ["annotate", "start", project, "-i", scans, "--case", case, "--classes", *classes],
        "annotate_start",
        [project, scans],
        {"cases": [case], "classes": classes},
    )
    fixed = {"file": truth}
    yield Job(
        ["annotate", "accept", project, case, *_flags(fixed)], "annotate_accept", [project, case], fixed
    )
    yield Job(["annotate", "next", project, *_flags(budget)], "annotate_next", [project], budget)
    yield Job(["annotate", "status", project], "annotate_status", [project])
    yield Job(["annotate", "finish", project], "annotate_finish", [project])


def time_workload(root: Path, name: str, peer: Peer | None, steps: int | None, last: str | None) -> None:
    """Each job needs those before it. `last` names the function to stop after."""
    data = write_phantom_dataset(root / name, seed=7, variety=0.3, **WORKLOADS[name])
    budget: dict[str, object] = {"steps": steps} if steps else {}
    commands, functions = (
        [*_pipeline(data, root / out, budget), *_annotation(data, root / out, budget)]
        for out in ("command", "function")
    )
    for command, function in zip(commands, functions, strict=True):
        ours, call = run_command(*command.words), function.call()
        theirs = command.peer(peer) if peer and command.peer else None
        print(f"{name:8} {function.function:20} function {call}; command {beside(ours, theirs)}", flush=True)
        if function.function == last:
            break
