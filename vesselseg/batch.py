"""Run one job over many cases, so that a bad case costs only itself."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from threadpoolctl import threadpool_limits

from vesselseg.errors import InputError
from vesselseg.progress import progress_bar

T = TypeVar("T")

MOST_WORKERS = 8  # each worker holds a whole scan


@dataclass
class Outcome(Generic[T]):
    """By case name: what each finished case gave, and why each other case failed."""

    done: dict[str, T] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def usable_cores() -> int:
    """The cores this process may use, which a cluster may set below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_cases(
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
        with threadpool_limits(1, "blas"):  # its idle threads would spin against ours
            for one in progress_bar(
                iterable=pool.map(attempt, names), total=len(names), desc=title, unit="case"
            ):
                outcome.done |= one.done
                outcome.failed |= one.failed
    finally:
        pool.shutdown(cancel_futures=True)
    return outcome
