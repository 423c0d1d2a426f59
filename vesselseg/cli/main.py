"""The `vesselseg` command. Only the chosen command's module is imported, so help is instant."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from vesselseg import __version__
from vesselseg.errors import InputError

# Each has a module of the same name with `add_arguments(parser)` and `run(arguments) -> exit status`.
COMMANDS = {
    "demo": "make a small dataset of phantoms and run the whole pipeline on it",
    "plan-and-preprocess": "check a dataset, plan its training and cache its scans",
    "train": "train one or more folds",
    "predict": "segment scans with a trained model",
    "evaluate": "score masks against references",
    "compare": "rank a dataset's trained runs by their validation scores",
    "draft": "segment scans with no model and no labels",
    "annotate": "label a folder of scans, round by round",
    "edit": "correct masks in the browser",
    "measure": "turn masks into centreline graphs, measurements and surfaces",
    "report": "write one HTML file that shows the results",
    "export": "write a model as ONNX",
    "list": "list the installed trainers and planners",
}


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="vesselseg", description="Segment blood vessels in 3D scans.", suggest_on_error=True
    )
    parser.add_argument("--version", action="version", version=f"vesselseg {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in words[:1]:
            module = import_module(f"vesselseg.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(words)


def main(words: Sequence[str] | None = None) -> int:
    """Exit status: 0 done; 1 some cases failed and the others are written; 2 the call or input is wrong."""
    arguments = _parse(sys.argv[1:] if words is None else [str(word) for word in words])

    from vesselseg.progress import OptionalOutput, set_verbose

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not fit the console
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(OptionalOutput, streams)
    set_verbose()
    try:
        return arguments.run(arguments)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: There is not enough memory. Close other programs, or crop the scans.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The same command carries on from here.", file=sys.stderr)
        return 130
    finally:
        set_verbose(False)
        sys.stdout, sys.stderr = streams


def program() -> int:
    """`main`, with the tuning that only a process of its own may have."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then fault in far fewer pages
    gc.set_threshold(50_000)  # importing torch makes a million objects and no garbage
    status = main()
    if "triton" not in sys.modules:  # which would report its frozen objects as leaks
        gc.freeze()  # spares a last search through them
    return status
