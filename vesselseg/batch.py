"""Run one job over many cases, so that a bad case costs only itself."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from loky import cpu_count
from threadpoolctl import ThreadpoolController, threadpool_limits

from vesselseg.errors import InputError
from vesselseg.progress import progress_bar

MOST_WORKERS = 8  # each worker holds a whole scan

_limiting_blas = threading.Lock()


@dataclass
class Outcome[T]:
    """By case name: what each finished case gave, and why each other case failed."""

    done: dict[str, T] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's idle threads would spin against ours. Of calls that overlap, only the first sets the limit.

    It holds for the whole process, so a later call would take it for the user's and put it back for good.
    """
    with ExitStack() as stack:
        if _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        yield


def usable_cores() -> int:
    """The cores this process may use, which a cluster or a container may set below the machine's."""
    return cpu_count()


def keep_threads_within_cores() -> None:
    """torch and BLAS start a thread for each core of the machine, whatever a container's CPU limit is."""
    import torch

    if torch.get_num_threads() > (cores := usable_cores()):
        torch.set_num_threads(cores)
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            library.set_num_threads(min(library.num_threads, cores))


def run_cases[T](
    work: Callable[[str], T], cases: Iterable[str], *, title: str, workers: int | None = None
) -> Outcome[T]:
    """Call `work(case)` for each case, in threads. Bad input and a full disk or memory fail one case."""

    def attempt(case: str) -> Outcome[T]:
        try:
            return Outcome(done={case: work(case)})
        except (InputError, OSError) as error:
            return Outcome(failed={case: str(error)})
        except MemoryError:
            return Outcome(failed={case: "There is not enough memory for this case."})

    names = list(cases)
    outcome: Outcome[T] = Outcome()
    pool = ThreadPoolExecutor(workers or min(usable_cores(), MOST_WORKERS))
    try:
        with one_blas_thread():
            for one in progress_bar(
                iterable=pool.map(attempt, names), total=len(names), desc=title, unit="case"
            ):
                outcome.done |= one.done
                outcome.failed |= one.failed
    finally:
        pool.shutdown(cancel_futures=True)
    return outcome
