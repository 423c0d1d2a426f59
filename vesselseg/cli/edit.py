"""`vesselseg edit`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vesselseg.cli.common import add_channel, add_input, positive_int


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_input(parser)
    add(
        "-p",
        "--predictions",
        type=Path,
        nargs="+",
        required=True,
        help="their masks, which stay as they are",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for the corrected masks (default: edited/ beside the given ones)",
    )
    add(
        "--dataset-json",
        type=Path,
        metavar="FILE",
        help="names the classes (default: the one beside the masks' folder)",
    )
    add_channel(parser)
    add("--mask", dest="masks", type=Path, help="add vessels only inside these masks: a file or a folder")
    add_server_flags(parser)


def add_server_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=positive_int, help="default: 8765, or any free one if that is taken")
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="only print the address")


def run(arguments: Namespace) -> int:
    from vesselseg.annotation.editor.launch import edit
    from vesselseg.io.files import printable

    corrected = edit(
        arguments.input,
        arguments.predictions,
        arguments.output,
        labels=arguments.dataset_json,
        channel=arguments.channel,
        masks=arguments.masks,
        port=arguments.port,
        browser=arguments.browser,
    )
    print("\nCorrected masks:" if corrected else "\nNothing was changed.")
    for path in corrected.values():
        print(f"  {printable(path)}")
    return 0
