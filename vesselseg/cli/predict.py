"""`vesselseg predict`"""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from vesselseg.cli.common import (
    add_channel,
    add_device,
    add_input,
    add_model,
    add_overwrite,
    finish,
    positive_int,
)
from vesselseg.cli.masks import add_mask_flags


def add_arguments(parser: ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FOLDER", help="gets <case>.nii.gz"
    )
    add_model(parser)
    add_channel(parser)
    add_mask_flags(parser)
    parser.add_argument(
        "--save-probabilities",
        "--save_probabilities",
        action="store_true",
        help="also write FOLDER/probabilities/",
    )
    parser.add_argument(
        "--mirror",
        action=BooleanOptionalAction,
        help="average over mirror images, in up to 8× the time (default: only for nnU-Net's models)",
    )
    parser.add_argument("--disable_tta", dest="mirror", action="store_false", default=None, help=SUPPRESS)
    parser.add_argument(
        "--precision",
        choices=("auto", "fp32"),
        default="auto",
        help="auto: 16 or 8 bits where the hardware has them",
    )
    parser.add_argument(
        "--keep-largest", type=positive_int, metavar="N", help="keep only the N largest pieces"
    )
    parser.add_argument(
        "--seed-point",
        dest="seed_points",
        type=float,
        nargs=3,
        action="append",
        default=[],
        metavar=("X", "Y", "Z"),
        help="keep only the piece at this point, in RAS mm as 3D Slicer shows it; may be repeated",
    )
    add_overwrite(parser)
    parser.add_argument("--continue_prediction", action="store_true", help=SUPPRESS)  # the default
    parser.add_argument(
        "--parts", "-num_parts", type=positive_int, default=1, help="jobs that share the scans"
    )
    parser.add_argument("--part", "-part_id", type=int, default=0, help="which of them this is, from 0")
    add_device(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.inference.loading import load_model
    from vesselseg.inference.prediction import predict

    model = load_model(
        arguments.model,
        arguments.folds,
        device=arguments.device,
        mirror=arguments.mirror,
        precision=arguments.precision,
    )
    outcome = predict(
        arguments.input,
        arguments.output,
        model,
        channel=arguments.channel,
        masks=arguments.masks,
        brain_mask=arguments.brain_mask,
        save_probabilities=arguments.save_probabilities,
        keep_largest=arguments.keep_largest,
        seed_points=arguments.seed_points,
        overwrite=arguments.overwrite,
        parts=arguments.parts,
        part=arguments.part,
    )
    return finish(outcome, arguments.output)
