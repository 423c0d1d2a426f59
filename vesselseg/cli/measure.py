"""`vesselseg measure`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from vesselseg.cli.common import add_input, finish

_SHOWN = ["case", "length_mm", "volume_mm3", "segments", "branch_points", "end_points", "loops", "pieces"]


def add_arguments(parser: ArgumentParser) -> None:
    add_input(parser, "MASKS")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="where to write")
    parser.add_argument(
        "--classes", type=int, nargs="+", metavar="N", help="measure only these class numbers"
    )
    parser.add_argument(
        "--spur-ratio",
        type=float,
        default=SUPPRESS,
        metavar="RADII",
        help="drop twigs that stick out of their parent by fewer of its radii than this (default: 1)",
    )
    parser.add_argument("--no-surface", dest="surfaces", action="store_false", help="write no STL and PLY")


def run(arguments: Namespace) -> int:
    from vesselseg.analysis.measurements.cohort import measure
    from vesselseg.io.files import printable

    options = {
        name: value
        for name, value in vars(arguments).items()
        if name in ("classes", "spur_ratio", "surfaces")
    }
    measurements = measure(arguments.input, arguments.output, **options)
    if measurements.done:
        print(
            printable(
                measurements.summary[_SHOWN].to_string(index=False, max_rows=20, float_format="{:.5g}".format)
            )
        )
    return finish(measurements, arguments.output)
