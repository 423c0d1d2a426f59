"""`vesselseg draft`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vesselseg.cli.common import add_channel, add_device, add_input, add_overwrite, finish
from vesselseg.cli.masks import add_mask_flags


def add_arguments(parser: ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FOLDER", help="where masks go")
    parser.add_argument(
        "--method",
        choices=("combined", "frangi", "otsu"),
        default="combined",
        help="the built-in model with the scan's intensities (default), Frangi's filter, or Otsu's threshold",
    )
    parser.add_argument("--dark", action="store_true", help="vessels are darker than their surroundings")
    parser.add_argument(
        "--scales",
        nargs="+",
        type=float,
        metavar="MM",
        help="Gaussian widths, each about 0.7 of a vessel radius (default: chosen from the scan)",
    )
    parser.add_argument(
        "--modality", metavar="NAME", help="CT, or any other name (default: told from the voxels)"
    )
    add_mask_flags(parser)
    add_channel(parser)
    add_device(parser)
    add_overwrite(parser)
    parser.add_argument("--save-vesselness", action="store_true", help="also write FOLDER/vesselness/")


def run(arguments: Namespace) -> int:
    from vesselseg.pretrained.draft import draft

    outcome = draft(
        arguments.input,
        arguments.output,
        method=arguments.method,
        dark=arguments.dark,
        modality=arguments.modality,
        device=arguments.device,
        scales=arguments.scales,
        channel=arguments.channel,
        masks=arguments.masks,
        brain_mask=arguments.brain_mask,
        save_vesselness=arguments.save_vesselness,
        overwrite=arguments.overwrite,
    )
    return finish(outcome, arguments.output)
