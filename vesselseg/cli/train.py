"""`vesselseg train`"""

from argparse import SUPPRESS, ArgumentParser, Namespace

from vesselseg.cli.common import add_device, add_training, add_workdir


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="as given to plan-and-preprocess")
    parser.add_argument("folds", nargs="+", metavar="FOLD", help="a number, or `all` to train on every case")
    parser.add_argument("--name", metavar="RUN", help="the run's folder (default: the trainer's name)")
    add_training(parser, trainer="UNetTrainer")
    parser.add_argument(
        "--init",
        "-pretrained_weights",
        metavar="MODEL",
        help="a model to fine-tune, or `none` for a random start (default: the built-in model)",
    )
    parser.add_argument("--overwrite", action="store_true", help="start anew, replacing this run's model")
    parser.add_argument("--c", action="store_true", help=SUPPRESS)  # a stopped run always resumes
    add_device(parser)
    add_workdir(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.trainers.engine.training import train

    trained = train(
        arguments.dataset,
        [fold for fold in arguments.folds if fold != "3d_fullres"],
        trainer=arguments.trainer,
        name=arguments.name,
        steps=arguments.steps,
        minutes=arguments.minutes,
        seed=arguments.seed,
        init=arguments.init,
        settings=dict(arguments.settings),
        overwrite=arguments.overwrite,
        device=arguments.device,
        workdir=arguments.workdir,
    )
    for fold in trained:
        scores = [f"{name} {fold.scores[name]:.4f}" for name in ("Dice", "clDice") if name in fold.scores]
        print(f"{fold.folder}: {', '.join(scores) or 'trained; it has no validation cases'}")
    return 0
