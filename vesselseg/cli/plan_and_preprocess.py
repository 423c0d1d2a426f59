"""`vesselseg plan-and-preprocess`"""

import shutil
from argparse import SUPPRESS, ArgumentParser, Namespace

from vesselseg.cli.common import add_channel, add_modality, add_workdir, positive_int


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-d",
        "--dataset",
        dest="datasets",
        nargs="+",
        required=True,
        metavar="DATASET",
        help="a dataset's folder, or its number or name under $nnUNet_raw",
    )
    parser.add_argument(
        "--images",
        nargs="+",
        metavar="PATTERN",
        help="the scans within the dataset, such as '{case}.img.nii.gz': one pattern or folder per channel",
    )
    parser.add_argument("--labels", metavar="PATTERN", help="their labels, such as '{case}.label.nii.gz'")
    parser.add_argument("--background", type=int, metavar="VALUE", help="its value in labels that have no 0")
    add_channel(parser)
    add_modality(parser)
    parser.add_argument(
        "-pl", "--planner", default="VesselPlanner", help="see `vesselseg list` (default: %(default)s)"
    )
    parser.add_argument("--replan", action="store_true", help="plan anew, dropping any edits of plans.json")
    parser.add_argument(
        "-np",
        "--workers",
        type=positive_int,
        metavar="N",
        help="cases at a time (default: the cores, up to 8)",
    )
    parser.add_argument("--verify_dataset_integrity", action="store_true", help=SUPPRESS)  # always done
    add_workdir(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.preprocessing.pipeline import plan_and_preprocess
    from vesselseg.progress import command_line

    for dataset in arguments.datasets:
        planned = plan_and_preprocess(
            dataset,
            workdir=arguments.workdir,
            planner=arguments.planner,
            modality=arguments.modality,
            images=arguments.images,
            labels=arguments.labels,
            channel=arguments.channel,
            background=arguments.background,
            replan=arguments.replan,
            workers=arguments.workers,
        )
        has_gpu = shutil.which("nvidia-smi") is not None  # asking torch would take longer than planning
        folds = range(len(planned.splits) if has_gpu else 1)
        print(f"{len(planned.labelled)} labelled and {len(planned.unlabelled)} unlabelled cases. Next:")
        print(command_line("train", dataset, *folds, "--workdir", arguments.workdir))
        if planned.unlabelled:
            print(
                "With few labels, DiCoTrainer measured better on microscopy, and on unlabelled scans from"
                " another scanner or site. Train it too, then run `vesselseg compare`:"
            )
            print(
                command_line("train", dataset, *folds, "-tr", "DiCoTrainer", "--workdir", arguments.workdir)
            )
    return 0
