"""Working as one of several processes under torchrun. Alone, nothing here imports torch."""

import atexit
import os
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from vesselseg.batch import Outcome
from vesselseg.errors import InputError

_PATIENCE = timedelta(hours=12)  # for another process's share of cases; a dead one is noticed at once


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def share(cases: Iterable[str], *, parts: int = 1, part: int = 0) -> list[str]:
    """This process's cases, within one of `parts` independent jobs."""
    if not 0 <= part < parts:
        raise InputError(f"The part is {part}, but must lie between 0 and {parts - 1} for {parts} parts.")
    return sorted(cases)[part::parts][rank() :: world_size()]


def connect() -> Any:
    """torch.distributed, joined to the other processes."""
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        on_gpu = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
        atexit.register(_leave, dist)
    return dist


def _leave(dist: Any) -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
    # gloo's threads need the interpreter to free their last tensors, and abort the process if it is gone.
    time.sleep(0.5)


def gather[T](value: T) -> list[T]:
    """Every process's `value`, in rank order. Waits for all of them."""
    if world_size() == 1:
        return [value]
    values = [value] * world_size()
    connect().all_gather_object(values, value)
    return values


def wait_for_all() -> None:
    gather(None)


def gather_outcomes[T](outcome: Outcome[T]) -> Outcome[T]:
    parts = gather(outcome)
    return Outcome(
        done=dict(sorted(item for part in parts for item in part.done.items())),
        failed=dict(sorted(item for part in parts for item in part.failed.items())),
    )
