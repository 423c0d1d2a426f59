"""`vesselseg demo`"""

from argparse import ArgumentParser, Namespace

from vesselseg.cli.common import add_device, positive_int


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        default="vesselseg_demo",
        metavar="FOLDER",
        help="where to write (default: %(default)s)",
    )
    parser.add_argument(
        "--steps", type=positive_int, default=600, help="the budget in steps (default: %(default)s)"
    )
    add_device(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.demo import run_demo

    demo = run_demo(arguments.folder, steps=arguments.steps, device=arguments.device)
    print(f"\nOn unseen phantoms: Dice {demo.scores['Dice']:.3f}, clDice {demo.scores['clDice']:.3f}.")
    print(f"Look at {demo.picture}, and open {demo.report} in a browser.")
    return 0
