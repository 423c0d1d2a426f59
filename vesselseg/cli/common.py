"""Flags and endings that several commands share."""

import json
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


def add_input(parser: ArgumentParser, metavar: str = "SCANS", dest: str = "input") -> None:
    parser.add_argument(
        "-i",
        "--input",
        dest=dest,
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar=metavar,
        help="files, folders of them, or patterns such as '{case}/ct.nii.gz'",
    )


def add_channel(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--channel", metavar="N", help="of files with several channels, the one to read: from 1, or its name"
    )


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-m", "--model", type=Path, required=True, help="a run's folder, a fold's folder or a model file"
    )
    parser.add_argument(
        "-f", "--folds", nargs="+", metavar="FOLD", help="the run's folds to use (default: the finished ones)"
    )


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(f"[{value}]" if "," in value and not value.startswith("[") else value)
    except ValueError:
        return key, value


def add_training(parser: ArgumentParser, *, trainer: str) -> None:
    """The flags that choose a trainer, its seed, its budget and its settings."""
    parser.add_argument(
        "-tr", "--trainer", default=trainer, help=f"see `vesselseg list` (default: {trainer})"
    )
    parser.add_argument("--seed", type=int, help="of the random numbers (default: 0)")
    add_settings(parser)


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, help="the budget in steps (default: by trainer and dataset)")
    parser.add_argument(
        "--minutes", type=float, help="the budget in minutes, before calibration and validation"
    )
    parser.add_argument(
        "--set",
        dest="settings",
        type=_setting,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="settings of the trainer, such as batch_size=4 or patch_size=32,64,64",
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
        help="names the classes and the ignore label (default: the one beside the labels' folder)",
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


def print_failures(outcome: Outcome[Any]) -> None:
    for case, reason in outcome.failed.items():
        print(f"error: {case}: {reason}", file=sys.stderr)


def finish(outcome: Outcome[Any], destination: Path | None = None) -> int:
    """Print why cases failed and a one-line summary, and give the exit status."""
    print_failures(outcome)
    total = len(outcome.done) + len(outcome.failed)
    place = f", in {destination}" if destination and outcome.done else ""
    print(f"{len(outcome.done)} of {total} {'case' if total == 1 else 'cases'} done{place}")
    if not outcome.failed:
        return 0
    return 1 if outcome.done else 2
