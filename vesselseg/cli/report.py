"""`vesselseg report`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vesselseg.cli.common import add_channel, add_dataset_json, add_input, finish

_SUSPECTS_SHOWN = 5


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_input(parser)
    add("-p", "--predictions", type=Path, nargs="+", required=True, help="their masks, given likewise")
    add(
        "-r", "--references", type=Path, nargs="+", help="true labels, to show scores, misses and false finds"
    )
    add("-o", "--output", type=Path, required=True, metavar="FILE.html", help="the report")
    add_channel(parser)
    add_dataset_json(parser)
    add(
        "--view",
        nargs="*",
        metavar="CASE",
        help="the cases whose scans the slice viewer holds (default: the table's first three)",
    )
    add(
        "--window",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the scan values shown as black and white (default: chosen for each scan)",
    )
    add("--no-scan-data", action="store_true", help="show masks only: a head scan can show a face")


def run(arguments: Namespace) -> int:
    from vesselseg.io.files import printable
    from vesselseg.report.report import write_report

    outcome = write_report(
        arguments.input,
        arguments.predictions,
        arguments.output,
        references=arguments.references,
        labels=arguments.dataset_json,
        channel=arguments.channel,
        view=arguments.view,
        window=arguments.window and tuple(arguments.window),
        scan_data=not arguments.no_scan_data,
    )
    suspects = [f"{case}: {'; '.join(one.reasons)}" for case, one in outcome.done.items() if one.reasons]
    for suspect in suspects[:_SUSPECTS_SHOWN]:
        print(f"suspect: {printable(suspect)}")
    if len(suspects) > _SUSPECTS_SHOWN:
        print(f"and {len(suspects) - _SUSPECTS_SHOWN} more suspect cases")
    return finish(outcome, arguments.output)
