"""`vesselseg plan-and-preprocess`"""

import shlex
import shutil
from argparse import SUPPRESS, ArgumentParser, Namespace

from vesselseg.cli.common import add_workdir, positive_int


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
    parser.add_argument("--modality", help="for a dataset without dataset.json: CT, MRA, microscopy, ...")
    parser.add_argument("-pl", "--planner", default="VesselPlanner", help="a name, or module:Class")
    parser.add_argument("--replan", action="store_true", help="plan anew, dropping any edits of plans.json")
    parser.add_argument(
        "-np", "--workers", type=positive_int, help="cases at a time (default: the cores, up to 8)"
    )
    parser.add_argument("--verify_dataset_integrity", action="store_true", help=SUPPRESS)  # always done
    add_workdir(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.preprocessing.pipeline import plan_and_preprocess

    for dataset in arguments.datasets:
        planned = plan_and_preprocess(
            dataset,
            workdir=arguments.workdir,
            planner=arguments.planner,
            modality=arguments.modality,
            replan=arguments.replan,
            workers=arguments.workers,
        )
        has_gpu = shutil.which("nvidia-smi") is not None  # asking torch would take longer than planning
        folds = [str(fold) for fold in range(len(planned.splits) if has_gpu else 1)]
        words = ["vesselseg", "train", dataset, *folds, "--workdir", str(arguments.workdir)]
        print(f"{len(planned.labelled)} labelled and {len(planned.unlabelled)} unlabelled cases. Next:")
        print(f"  {shlex.join(words)}")
        if planned.unlabelled:
            trainer = "DiCoTrainer" if has_gpu else "MeanTeacherTrainer"
            print(
                f"To see whether the unlabelled ones help, add -tr {trainer}, then run `vesselseg compare`."
            )
    return 0
