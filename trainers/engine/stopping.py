"""Stopping between steps, and in all processes at the same one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vesselseg import cluster


def agreed(seconds: float, stop: bool) -> tuple[float, bool]:
    """One clock and one decision for all processes. It goes over the CPU, so it does not wait for a GPU."""
    if cluster.world_size() == 1:
        return seconds, stop
    values = torch.tensor([seconds, stop], dtype=torch.float64)
    dist = cluster.connect()
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return float(values[0]), bool(values[1])


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in a list, so that the step can end and be saved."""
    received: list[int] = []
    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {kind: signal.signal(kind, lambda number, _: received.append(number)) for kind in kinds}
    try:
        yield received
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
    if received:
        raise KeyboardInterrupt
