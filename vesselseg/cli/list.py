"""`vesselseg list`"""

from argparse import ArgumentParser, Namespace

from vesselseg.plugins import PLANNERS, TRAINERS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("trainer", nargs="?", metavar="TRAINER", help="list this trainer's settings instead")


def run(arguments: Namespace) -> int:
    if arguments.trainer:
        _print_settings(arguments.trainer)
        return 0
    for registry in (TRAINERS, PLANNERS):
        print(f"{registry.kind.capitalize()}s:")
        for name, path in registry.available().items():
            print(f"  {name:<22} {path}")
    return 0


def _print_settings(trainer: str) -> None:
    from vesselseg.trainers.engine.accepted_settings import accepted_settings
    from vesselseg.trainers.engine.training import find_trainer

    trainer_type = find_trainer(trainer)
    for name, need in accepted_settings(trainer_type).items():
        field = trainer_type.settings_type.model_fields[name]
        default = "from the plan" if field.is_required() else field.default
        print(f"{name} = {default}" + (f"  (with {need})" if need else ""))
