"""`vesselseg train`"""

import json
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from vesselseg.cli.common import add_device, add_workdir


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(f"[{value}]" if "," in value and not value.startswith("[") else value)
    except ValueError:
        return key, value


def add_settings(parser: ArgumentParser) -> None:
    """The flags that choose a trainer and its budget."""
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


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="as given to plan-and-preprocess")
    parser.add_argument("folds", nargs="+", metavar="FOLD", help="a number, or `all` to train on every case")
    parser.add_argument(
        "-tr", "--trainer", default="UNetTrainer", help="see `vesselseg list` (default: %(default)s)"
    )
    parser.add_argument("--name", metavar="RUN", help="the run's folder (default: the trainer's name)")
    add_settings(parser)
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument(
        "--init", "-pretrained_weights", type=Path, metavar="MODEL", help="a model to fine-tune"
    )
    parser.add_argument("--overwrite", action="store_true", help="start anew, replacing this run's model")
    parser.add_argument("--c", action="store_true", help=SUPPRESS)  # a stopped run always resumes
    add_device(parser)
    add_workdir(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.trainers.training import train

    trained = train(
        arguments.dataset,
        [fold for fold in arguments.folds if fold != "3d_fullres"],
        trainer=arguments.trainer,
        name=arguments.name,
        steps=arguments.steps,
        minutes=arguments.minutes,
        seed=arguments.seed,
        init=arguments.init,
        settings=dict(arguments.settings),
        overwrite=arguments.overwrite,
        device=arguments.device,
        workdir=arguments.workdir,
    )
    for fold in trained:
        scores = [f"{name} {fold.scores[name]:.4f}" for name in ("Dice", "clDice") if name in fold.scores]
        print(f"{fold.folder}: {', '.join(scores) or 'trained; it has no validation cases'}")
    return 0
