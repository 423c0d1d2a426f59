"""`vesselseg measure`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from vesselseg.cli.common import add_channel, add_dataset_json, add_input, finish

_SHOWN = ["case", "length_mm", "volume_mm3", "segments", "branch_points", "end_points", "loops", "pieces"]
_OPTIONS = (
    *("scans", "channel", "regions", "classes", "roots", "spur_ratio"),
    *("surfaces", "open_ends", "dicom_seg"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_input(parser, "MASKS")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="where to write")
    parser.add_argument(
        "--scans", type=Path, nargs="+", metavar="SCANS", help="take diameters from the masks' scans"
    )
    add_channel(parser)
    parser.add_argument(
        "--regions",
        type=Path,
        metavar="MAPS",
        help="add densities per region: a label map, or a folder with one per case",
    )
    add_dataset_json(parser)
    parser.add_argument("--classes", nargs="+", metavar="CLASS", help="measure only these, by number or name")
    parser.add_argument(
        "--root",
        dest="roots",
        type=float,
        nargs=3,
        action="append",
        metavar=("X", "Y", "Z"),
        help="count branch orders from here, in RAS+ mm (default: the end of the widest vessel)",
    )
    parser.add_argument(
        "--spur-ratio",
        type=float,
        default=SUPPRESS,
        metavar="RATIO",
        help="lower it to keep shorter twigs as branches, raise it to drop more (default: 1)",
    )
    surface = parser.add_mutually_exclusive_group()
    surface.add_argument("--no-surface", dest="surfaces", action="store_false", help="write no STL and PLY")
    surface.add_argument("--open-ends", action="store_true", help="cut the surface open at the vessels' ends")
    parser.add_argument(
        "--dicom-seg", action="store_true", help="write a DICOM Segmentation of DICOM --scans"
    )


def run(arguments: Namespace) -> int:
    from vesselseg.analysis.measurements.cohort import measure
    from vesselseg.io.files import printable

    options = {name: value for name, value in vars(arguments).items() if name in _OPTIONS}
    measurements = measure(arguments.input, arguments.output, labels=arguments.dataset_json, **options)
    if measurements.done:
        print(
            printable(
                measurements.summary[_SHOWN].to_string(index=False, max_rows=20, float_format="{:.5g}".format)
            )
        )
    return finish(measurements, arguments.output)
