"""`vesselseg list`"""

from argparse import ArgumentParser, Namespace

from vesselseg.plugins import PLANNERS, TRAINERS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("trainer", nargs="?", metavar="TRAINER", help="list this trainer's settings instead")


def run(arguments: Namespace) -> int:
    if arguments.trainer:
        for name, field in TRAINERS.load(arguments.trainer).settings_type.model_fields.items():
            print(f"{name} = {'from the plan' if field.is_required() else field.default}")
        return 0
    for registry in (TRAINERS, PLANNERS):
        print(f"{registry.kind.capitalize()}s:")
        for name, path in registry.available().items():
            print(f"  {name:<22} {path}")
    return 0
