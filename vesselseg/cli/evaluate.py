"""`vesselseg evaluate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from vesselseg.cli.common import add_dataset_json, finish

if TYPE_CHECKING:
    from vesselseg.analysis.metrics.summary import Evaluation

_SHOWN_BY_CLASS = ["Dice", "clDice", "NSD", "ASSD_mm", "HD95_mm", "piece_error"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "references", type=Path, metavar="REFERENCES", help="a label map, or a folder of them"
    )
    parser.add_argument("predictions", type=Path, metavar="PREDICTIONS", help="a mask, or a folder of them")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="write summary.json and metrics.csv here"
    )
    add_dataset_json(parser)
    parser.add_argument(
        "--mask",
        type=Path,
        metavar="MASKS",
        help="score only inside these: a file, or a folder with one per case",
    )
    parser.add_argument("-m", "--model", type=Path, help="add DSCLog for this run, fold or model file")
    parser.add_argument(
        "--tolerance", type=float, metavar="MM", help="of the NSD (default: 1 mm; one voxel in microscopy)"
    )
    parser.add_argument("--chill", action="store_true", help="skip references that have no prediction")


def run(arguments: Namespace) -> int:
    from vesselseg.analysis.metrics.evaluation import evaluate

    evaluation = evaluate(
        arguments.references,
        arguments.predictions,
        arguments.output,
        labels=arguments.dataset_json,
        masks=arguments.mask,
        model=arguments.model,
        tolerance_mm=arguments.tolerance,
        skip_missing=arguments.chill,
    )
    if evaluation.done:
        _print_means(evaluation)
    return finish(evaluation, arguments.output)


def _print_means(evaluation: Evaluation) -> None:
    from vesselseg.analysis.metrics.scores import COUNTS

    style = {"float_format": "{:.4g}".format, "na_rep": "-"}
    if len(means := evaluation.means) > 1:
        names = evaluation.table.groupby("label")["name"].first()
        by_class = means[_SHOWN_BY_CLASS].assign(both_empty=evaluation.both_empty)
        print(by_class.set_index(names.to_numpy()).to_string(**style), end="\n\n")
    voxel_counts = [name for name in COUNTS if not name.startswith("pieces")]
    print(evaluation.foreground_mean.drop(voxel_counts).to_string(**style))
    if undefined := evaluation.both_empty.sum():
        print(f"Left out of the means, as both masks are empty: {undefined} of {len(evaluation.table)} rows")
