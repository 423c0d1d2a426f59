"""Flags and endings that several commands share."""

import sys
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vesselseg.batch import Outcome


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-m", "--model", type=Path, required=True, help="a run's folder, a fold's folder or a model file"
    )
    parser.add_argument(
        "-f", "--folds", nargs="+", metavar="FOLD", help="the run's folds to use (default: the finished ones)"
    )


def add_modality(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--modality",
        metavar="NAME",
        help="CT, MRA, microscopy, ... (default: from dataset.json or the scans)",
    )


def add_dataset_json(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dataset-json",
        "-djfile",
        type=Path,
        metavar="FILE",
        help="names the classes and the ignore label (default: the one beside the references' folder)",
    )


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="also redo masks that are up to date")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", "-device", default="auto", help="cpu, cuda, cuda:N or mps (default: CUDA if there is one)"
    )


def add_workdir(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        type=Path,
        default=Path("vesselseg_work"),
        metavar="FOLDER",
        help="where plans, caches and models are kept (default: %(default)s)",
    )


def print_failures(outcome: "Outcome[Any]") -> None:
    for case, reason in outcome.failed.items():
        print(f"error: {case}: {reason}", file=sys.stderr)


def finish(outcome: "Outcome[Any]", destination: Path | None = None) -> int:
    """Print why cases failed and a one-line summary, and give the exit status."""
    print_failures(outcome)
    total = len(outcome.done) + len(outcome.failed)
    place = f", in {destination}" if destination and outcome.done else ""
    print(f"{len(outcome.done)} of {total} {'case' if total == 1 else 'cases'} done{place}")
    if not outcome.failed:
        return 0
    return 1 if outcome.done else 2
