"""`vesselseg compare`"""

from argparse import ArgumentParser, Namespace

from vesselseg.cli.common import add_workdir


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="as given to plan-and-preprocess")
    add_workdir(parser)


def run(arguments: Namespace) -> int:
    from vesselseg.progress import command_line
    from vesselseg.trainers.engine.comparison import compare_runs

    table = compare_runs(arguments.dataset, workdir=arguments.workdir)
    print(table.drop(columns="model").to_string(index=False, float_format="{:.4g}".format))
    print("Scores are means over the cases that every run validated. To predict with the best:")
    print(command_line("predict", "-i", "SCANS", "-o", "FOLDER", "-m", table["model"][0]))
    return 0
