"""`vesselseg annotate`. Flags are stored under the names that the Python functions take."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vesselseg.cli.common import (
    add_channel,
    add_device,
    add_input,
    add_modality,
    add_training,
    finish,
    positive_int,
    print_failures,
)
from vesselseg.cli.edit import add_server_flags
from vesselseg.cli.masks import add_mask_flags
from vesselseg.errors import InputError

if TYPE_CHECKING:
    from vesselseg.batch import Outcome


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, summary, add_flags, act in (
        ("start", "take scans in, cluster them and hand out the first drafts", _start_flags, _start),
        ("edit", "correct and accept the drafts in the browser", _edit_flags, _edit),
        ("accept", "hand cases back, changed or not, so that they become labels", _accept_flags, _accept),
        ("next", "train on the labels and hand out the next batch", _next_flags, _next),
        ("status", "show each case's state, and each round's corrections", _status_flags, _status),
        ("finish", "write every case's mask, by the best model where unlabelled", add_device, _finish),
        ("drop", "take cases out of the project, and keep their files in replaced/", _drop_flags, _drop),
    ):
        action = actions.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        action.add_argument("project", type=Path, metavar="PROJECT", help="the project's folder")
        add_flags(action)
        action.set_defaults(act=act)


def run(arguments: Namespace) -> int:
    from vesselseg.annotation.advice import next_steps

    status = arguments.act(arguments)
    print(f"\n{next_steps(arguments.project)}")
    return status


def _batch_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--count", type=_count, default=3, metavar="N", help="cases to hand out (default: %(default)s)")
    add("--case", dest="cases", nargs="+", default=[], metavar="CASE", help="hand out these cases instead")
    add("--cluster", metavar="N", help="from now on hand out from this cluster only, or from `all`")


def _start_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_input(parser, dest="scans")
    add_channel(parser)
    _batch_flags(parser)
    add("--clusters", type=positive_int, metavar="N", help="how many to form (default: from the scans)")
    add("--labels", type=Path, help="a label map that exists, or a folder of them, named after their scans")
    add(
        "--classes",
        nargs="+",
        default=[],
        metavar="NAME",
        help="the names of classes 1, 2, ... (default: those of --labels, else vessel)",
    )
    add_modality(parser)
    add("--dark", action="store_true", help="vessels are darker than their surroundings")
    add_mask_flags(parser)
    add_device(parser)


def _edit_flags(parser: ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all that are handed out")
    add_server_flags(parser)


def _accept_flags(parser: ArgumentParser) -> None:
    parser.add_argument("cases", nargs="+", metavar="CASE", help="a case's name, or its folder")
    parser.add_argument("--file", type=Path, help="the label (default: the edited file in the case's folder)")
    parser.add_argument(
        "--box",
        dest="boxes",
        type=int,
        nargs=6,
        action="append",
        default=[],
        metavar=("I", "J", "K") * 2,
        help="only this was checked: two opposite corners, in voxels from 0; may be repeated",
    )
    parser.add_argument(
        "--region",
        dest="regions",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="only this was checked: a Slicer ROI (.mrk.json) or a mask; may be repeated",
    )
    parser.add_argument("--whole", action="store_true", help="drop any earlier region, and any saved ROI")


def _next_flags(parser: ArgumentParser) -> None:
    _batch_flags(parser)
    add = parser.add_argument
    add(
        "--candidates",
        type=positive_int,
        default=20,
        metavar="N",
        help="scans to predict and choose from (default: %(default)s)",
    )
    add_training(parser, trainer="UNetTrainer")
    parser.set_defaults(trainer=None)  # with no option given, a current model is not trained again
    add(
        "--init",
        metavar="MODEL",
        help="`built-in`, `none` or a model to start from (default: the project's best, else built-in)",
    )
    add("--from-scratch", action="store_true", help="the same as --init none")
    add_device(parser)


def _status_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--csv", type=Path, metavar="FILE.csv", help="also write the table of cases")


def _drop_flags(parser: ArgumentParser) -> None:
    parser.add_argument("cases", nargs="+", metavar="CASE", help="a case's name, or its folder")


def _options(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name not in ("run", "act")}


def _handed_out(outcome: Outcome[Path]) -> int:
    print_failures(outcome)
    print(f"Handed out: {', '.join(outcome.done) or 'no further case'}.")
    return 1 if outcome.failed else 0


def _start(arguments: Namespace) -> int:
    from vesselseg.annotation.project.folder import read_project
    from vesselseg.annotation.start import annotate_start

    status = _handed_out(annotate_start(**_options(arguments)))
    return status if read_project(arguments.project, may_be_empty=True).state.cases else 2


def _edit(arguments: Namespace) -> int:
    from vesselseg.annotation.editor.launch import annotate_edit

    annotate_edit(**_options(arguments))
    return 0


def _accept(arguments: Namespace) -> int:
    from vesselseg.annotation.accept import annotate_accept

    outcome = annotate_accept(**_options(arguments))
    for case, label in outcome.done.items():
        changes = {
            "corrected": f"{label.added} voxels added and {label.removed} removed in {label.source}",
            "reviewed": "the draft is unchanged",
            "imported": f"from {label.source}",
        }
        print(f"{case}: {label.origin}, {changes[label.origin]}; {label.checked_share:.1%} of it counts.")
    return finish(outcome)


def _next(arguments: Namespace) -> int:
    from vesselseg.annotation.next_round import annotate_next

    arguments.settings = dict(arguments.settings)
    return _handed_out(annotate_next(**_options(arguments)))


def _status(arguments: Namespace) -> int:
    from vesselseg.annotation.status import annotate_status
    from vesselseg.io.tables import write_csv

    status = annotate_status(arguments.project)
    if arguments.csv:
        if arguments.csv.suffix.lower() != ".csv":
            raise InputError(f"{arguments.csv} would be a CSV file. End its name with .csv.")
        write_csv(arguments.csv, status.cases)
    for table in (status.cases, status.rounds):
        print(table.round(3).astype(object).where(table.notna(), "").to_string(index=False), end="\n\n")
    states = [f"{count} {state}" for state, count in status.cases["state"].value_counts().items()]
    print(f"{', '.join(states)}. Correction is 1 - Dice between a draft and its accepted label.")
    return 0


def _drop(arguments: Namespace) -> int:
    from vesselseg.annotation.drop import annotate_drop

    print(f"Dropped: {', '.join(annotate_drop(**_options(arguments)))}.")
    return 0


def _finish(arguments: Namespace) -> int:
    from vesselseg.annotation.finish import annotate_finish

    return finish(annotate_finish(**_options(arguments)), arguments.project / "final")
