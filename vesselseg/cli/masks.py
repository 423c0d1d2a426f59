"""The flags that confine a command to a region of each scan."""

from argparse import ArgumentParser
from pathlib import Path


def add_mask_flags(parser: ArgumentParser) -> None:
    """Adds `arguments.masks` and `arguments.brain_mask`, which `classical.regions.Regions` takes."""
    parser.add_argument(
        "--mask",
        dest="masks",
        type=Path,
        metavar="MASKS",
        help="keep only vessels inside these masks: a file, or a folder with one per case",
    )
    parser.add_argument(
        "--brain-mask",
        choices=("classical", "synthstrip"),
        help="keep only vessels in and on the brain: the built-in mask for head MRA, or FreeSurfer's",
    )
