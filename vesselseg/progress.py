"""Messages and progress bars. Both follow the `vesselseg` logger, which is silent until asked."""

import errno
import logging
import os
import shlex
import subprocess
import sys
from typing import Any

from tqdm import tqdm

_logger = logging.getLogger("vesselseg")


class OptionalOutput:
    """A text stream whose reader may leave, as `head` or a closed terminal does, while the work goes on."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __eq__(self, other: object) -> bool:  # by which tqdm finds the bars to write above
        return self._stream == other

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # the last is Windows's
                raise
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


class _Console(logging.Handler):
    """Writes above any progress bar: news to standard output, trouble to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        trouble = record.levelno >= logging.WARNING
        prefix = f"{record.levelname.lower()}: " if trouble else ""
        stream = OptionalOutput(sys.stderr if trouble else sys.stdout)
        tqdm.write(prefix + record.getMessage(), file=stream)


_console = _Console()


def set_verbose(verbose: bool = True) -> None:
    """Print messages and progress bars as the commands do, or stop doing so."""
    _logger.setLevel(logging.INFO if verbose else logging.NOTSET)
    if verbose:
        _logger.addHandler(_console)
    else:
        _logger.removeHandler(_console)


def progress_bar(**options: Any) -> tqdm:
    """A tqdm bar that shows only on a terminal, and only after `set_verbose`."""
    return tqdm(disable=None if _console in _logger.handlers else True, leave=False, **options)


def command_line(*words: object) -> str:
    """An indented `vesselseg WORDS` for the user to copy, quoted for their shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "  " + join(["vesselseg", *map(str, words)])
