"""`vesselseg annotate`"""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vesselseg.cli.common import add_device, finish, positive_int
from vesselseg.cli.masks import add_mask_flags
from vesselseg.cli.train import add_settings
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
        ("accept", "hand cases back, changed or not, so that they become labels", _accept_flags, _accept),
        ("next", "train on the labels and hand out the next batch", _next_flags, _next),
        (
            "status",
            "show each case's state and the correction that each round needed",
            _status_flags,
            _status,
        ),
        ("finish", "label what remains with the last model", add_device, _finish),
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
    parser.add_argument("-n", "--count", type=_count, default=3, help="cases to hand out (default: 3)")
    parser.add_argument(
        "--case", dest="cases", nargs="+", default=[], metavar="CASE", help="hand out these cases instead"
    )
    parser.add_argument(
        "--cluster", metavar="N", help="from now on hand out from this cluster only, or `all`"
    )


def _start_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-i", "--input", type=Path, nargs="+", required=True, metavar="SCANS", help="folders or files"
    )
    _batch_flags(parser)
    parser.add_argument("--clusters", type=positive_int, help="how many clusters (default: from the scans)")
    parser.add_argument("--labels", type=Path, help="labels that exist, named after their scans")
    parser.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="default: those of --labels, else vessel"
    )
    parser.add_argument("--modality", help="CT, MRA, microscopy, ... (default: from the scans)")
    parser.add_argument("--dark", action="store_true", help="vessels are darker than their surroundings")
    add_mask_flags(parser)


def _accept_flags(parser: ArgumentParser) -> None:
    parser.add_argument("cases", nargs="+", metavar="CASE")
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
    parser.add_argument(
        "--candidates", type=positive_int, default=20, help="scans to predict and choose from (default: 20)"
    )
    parser.add_argument("-tr", "--trainer", help="see `vesselseg list` (default: HessNetTrainer)")
    add_settings(parser)
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--from-scratch", action="store_true", help="do not fine-tune the last model")
    add_device(parser)


def _status_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write the table of cases")


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _handed_out(outcome: "Outcome[Path]") -> int:
    for case, reason in outcome.failed.items():
        print(f"error: {case}: {reason}", file=sys.stderr)
    print(f"Handed out: {', '.join(outcome.done) or 'no further case'}.")
    return 1 if outcome.failed else 0


def _start(arguments: Namespace) -> int:
    from vesselseg.annotation.project import read_project
    from vesselseg.annotation.start import start_project

    options = _options(arguments, "count", "cases", "cluster", "clusters", "labels", "classes", "modality")
    options |= _options(arguments, "dark", "masks", "brain_mask")
    status = _handed_out(start_project(arguments.project, arguments.input, **options))
    return status if read_project(arguments.project).state.cases else 2


def _accept(arguments: Namespace) -> int:
    from vesselseg.annotation.accept import accept_cases

    options = _options(arguments, "file", "boxes", "regions", "whole")
    outcome = accept_cases(arguments.project, arguments.cases, **options)
    for case, label in outcome.done.items():
        changes = {
            "corrected": f"{label.added} voxels added and {label.removed} removed in {label.source}",
            "reviewed": "the draft is unchanged",
            "imported": f"from {label.source}",
        }
        print(f"{case}: {label.origin}, {changes[label.origin]}; {label.checked_share:.1%} of it counts.")
    return finish(outcome)


def _next(arguments: Namespace) -> int:
    from vesselseg.annotation.next_round import next_round
    from vesselseg.annotation.state import Training

    flags = _options(arguments, "trainer", "steps", "minutes", "seed")
    flags |= {"settings": dict(arguments.settings) or None, "from_scratch": arguments.from_scratch or None}
    given = {name: value for name, value in flags.items() if value is not None}
    options = _options(arguments, "count", "cases", "cluster", "candidates", "device")
    return _handed_out(
        next_round(arguments.project, training=Training(**given) if given else None, **options)
    )


def _status(arguments: Namespace) -> int:
    from vesselseg.annotation.status import project_status
    from vesselseg.io.tables import write_csv

    status = project_status(arguments.project)
    if arguments.csv:
        if arguments.csv.suffix.lower() != ".csv":
            raise InputError(f"{arguments.csv} would be a CSV file. End its name with .csv.")
        write_csv(arguments.csv, status.cases)
    for table in (status.cases, status.rounds):
        print(table.round(3).astype(object).where(table.notna(), "").to_string(index=False), end="\n\n")
    print(
        ", ".join(f"{count} {state}" for state, count in status.cases["state"].value_counts().items()) + "."
    )
    print("Correction is 1 - Dice between a draft and its accepted label.")
    return 0


def _finish(arguments: Namespace) -> int:
    from vesselseg.annotation.finish import finish_project

    return finish(finish_project(arguments.project, device=arguments.device), arguments.project / "final")
