"""`vesselseg export`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vesselseg.cli.common import add_model


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE.onnx", help="the file to write"
    )


def run(arguments: Namespace) -> int:
    from vesselseg.inference.export import export_onnx

    print(f"Wrote {export_onnx(arguments.model, arguments.output, arguments.folds)}")
    return 0
