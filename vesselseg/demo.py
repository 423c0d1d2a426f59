"""`demo`: the whole pipeline on phantoms, with nothing to download."""

import logging
from dataclasses import dataclass
from pathlib import Path

from vesselseg.analysis.metrics.evaluation import evaluate
from vesselseg.errors import InputError
from vesselseg.inference.loading import load_model
from vesselseg.inference.prediction import predict
from vesselseg.io.files import PathLike
from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.preprocessing.pipeline import plan_and_preprocess
from vesselseg.progress import command_line
from vesselseg.report.picture import write_projections
from vesselseg.report.report import write_report
from vesselseg.trainers.engine.training import train

logger = logging.getLogger(__name__)

_DATASET = "Dataset900_Phantoms"
_MINUTES = 1.5  # cuts the steps short on a slow machine


@dataclass(frozen=True)
class Demo:
    scores: dict[str, float]  # on phantoms that training never saw
    picture: Path
    report: Path


def _announce(*words: object) -> None:
    logger.info("\n$ %s", command_line(*words).lstrip())


def run_demo(folder: PathLike = "vesselseg_demo", *, steps: int = 600, device: str = "auto") -> Demo:
    """Make phantoms in `folder`; plan, train, predict, evaluate and report. Steps are shown as commands.

    Parameters
    ----------
    folder : path
    steps : int
        The training budget.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
    """
    folder = Path(folder)
    dataset, workdir, masks, report = (
        folder / _DATASET,
        folder / "work",
        folder / "masks",
        folder / "report.html",
    )
    if folder.is_dir() and not dataset.is_dir() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Give the demo a new or empty folder.")
    scans, references = dataset / "imagesTs", dataset / "labelsTs"
    if not (dataset / "dataset.json").exists():
        logger.info("Making head phantoms in %s.", dataset)
        write_phantom_dataset(dataset, kind="mra", labelled=5, test=3, shape=(128, 128, 96), variety=0.3)

    _announce("plan-and-preprocess", "-d", dataset, "--workdir", workdir)
    plan_and_preprocess(dataset, workdir=workdir)
    _announce("train", dataset, 0, "--steps", steps, "--minutes", _MINUTES, "--workdir", workdir)
    [fold] = train(dataset, 0, steps=steps, minutes=_MINUTES, device=device, workdir=workdir)
    _announce("predict", "-i", scans, "-o", masks, "-m", fold.folder.parent)
    predicted = predict(scans, masks, load_model(fold.folder, device=device))
    if predicted.failed:
        raise InputError(" ".join(predicted.failed.values()))
    _announce("evaluate", references, masks, "-o", folder / "scores")
    scores = evaluate(references, masks, folder / "scores").foreground_mean.to_dict()
    _announce("report", "-i", scans, "-p", masks, "-r", references, "-o", report)
    write_report(scans, masks, report, references=references)
    case, mask = next(iter(predicted.done.items()))
    scan, picture = scans / f"{case}_0000.nii.gz", folder / "picture.png"
    return Demo(scores, write_projections(scan, mask, picture, reference=references / mask.name), report)
