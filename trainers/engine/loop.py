"""The one training loop."""

import importlib.util
import logging
import math
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException
from tqdm import tqdm

from vesselseg import cluster
from vesselseg.errors import InputError
from vesselseg.inference.device import autocast, choose_dtype, move_to
from vesselseg.progress import progress_bar
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.engine.checkpoint import save_checkpoint
from vesselseg.trainers.engine.history import History
from vesselseg.trainers.engine.optimizers import SCHEDULES, raise_weight_decay
from vesselseg.trainers.engine.stopping import agreed, deferred_signals

logger = logging.getLogger(__name__)

_STEPS_PER_ROW = 20
CHECKPOINT_SECONDS = 30
CHECKPOINT_COST = 50  # slow saves come more rarely: training gets this many times as long as they take
_COMPILE_REPAYS_AFTER_SECONDS = 600  # of work left: compiling takes about 100 s, and may halve a step
_COMPILE_DECIDED_AT_STEP = 100


class Loop:
    """Fits a trainer within its budget. `identity` tells which run a checkpoint belongs to."""

    def __init__(
        self, trainer: Trainer, device: torch.device, folder: Path, identity: dict[str, Any]
    ) -> None:
        self.trainer, self.settings = move_to(trainer, device), trainer.settings
        self.device, self.folder, self.identity = device, folder, identity
        self.dtype = choose_dtype(self.settings.precision, device)
        self.optimizers = trainer.optimizers()
        self.base_rates = [[group["lr"] for group in one.param_groups] for one in self.optimizers]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.history = History()
        self.step, self.seconds = 0, 0.0

    @property
    def spent(self) -> float:
        """The share of the budget that is used. Of steps and minutes, the first to run out ends training."""
        steps, minutes = self.settings.steps or math.inf, self.settings.minutes or math.inf
        return min(max(self.step / steps, self.seconds / 60 / minutes), 1.0)

    def resume(self, checkpoint: dict[str, Any]) -> None:
        self.identity = checkpoint["identity"]  # a run is what it began as
        self.trainer.load_state_dict(checkpoint["trainer"])
        for optimizer, state in zip(self.optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        if checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])
        self.step, self.seconds, self.history.rows = (
            checkpoint["step"],
            checkpoint["seconds"],
            checkpoint["log"],
        )
        logger.info("Resuming at step %d.", self.step)

    def run(self, batches_from: Callable[[int], Iterator[dict[str, Tensor]]]) -> None:
        """`batches_from(step)` gives the batches of that step and all after it."""
        if self.spent >= 1:
            return
        module = self._distributed(self.trainer.train())
        step_module: Callable[..., dict[str, Tensor]] = module
        stream = batches_from(self.step)
        first_step, began = self.step, time.monotonic() - self.seconds
        next_save = self.seconds + CHECKPOINT_SECONDS
        bar = progress_bar(total=1, initial=self.spent, bar_format="{l_bar}{bar}| {remaining} left{postfix}")
        with bar, _tuned_convolutions(), deferred_signals() as signalled:
            while self.spent < 1:
                if self._should_compile(self.step - first_step):
                    logger.info("Compiling the step, which takes a minute or two.")
                    step_module = torch.compile(
                        module, mode="reduce-overhead" if self.device.type == "cuda" else None
                    )
                before, batch = self.spent, next(stream)
                try:
                    self._take_step(step_module, batch)
                except TorchDynamoException as error:
                    if step_module is module:
                        raise
                    logger.warning("The step cannot be compiled, and goes on without: %.200s", error)
                    step_module = module
                    self._take_step(module, batch)
                self.seconds, stop = agreed(time.monotonic() - began, bool(signalled))
                saving = stop or self.spent >= 1 or self.seconds >= next_save
                if saving or self.step % _STEPS_PER_ROW == 0:
                    self._log_row(bar)
                self._show(bar, before)
                if saving:
                    next_save = self.seconds + max(CHECKPOINT_SECONDS, CHECKPOINT_COST * self._save())
                if stop:
                    logger.info("Saved a checkpoint at step %d.", self.step)
                    raise KeyboardInterrupt

    def _distributed(self, trainer: Trainer) -> nn.Module:
        if cluster.world_size() == 1:
            return trainer
        cluster.connect()
        warnings.filterwarnings("ignore", "Grad strides do not match")  # they differ along axes of length 1
        return nn.parallel.DistributedDataParallel(trainer)

    def _should_compile(self, steps_taken: int) -> bool:
        if self.settings.compile != "auto":
            return self.settings.compile and steps_taken == 0
        if self.device.type != "cuda" or steps_taken != _COMPILE_DECIDED_AT_STEP:
            return False
        return self._seconds_left() > _COMPILE_REPAYS_AFTER_SECONDS and _can_compile()

    def _seconds_left(self) -> float:
        return self.seconds * (1 - self.spent) / self.spent

    def _take_step(self, module: Callable[..., dict[str, Tensor]], batch: dict[str, Tensor]) -> None:
        rate = SCHEDULES[self.settings.schedule](self.spent)
        for optimizer, base_rates in zip(self.optimizers, self.base_rates, strict=True):
            for group, base_rate in zip(optimizer.param_groups, base_rates, strict=True):
                group["lr"] = base_rate * rate
            if self.step == self.settings.forget_after:
                raise_weight_decay(optimizer, base_rates, self.step)
        if self.spent >= self.settings.fixed_norms_from:
            for layer in self.trainer.modules():
                if isinstance(layer, nn.BatchNorm3d):
                    layer.eval()
        batch["spent"] = torch.full((), self.spent, device=self.device)
        self.trainer.zero_grad()
        try:
            with autocast(self.device, self.dtype):
                terms = module(batch)
            self.scaler.scale(terms["loss"]).backward()
        except torch.OutOfMemoryError:
            raise InputError(
                "The device ran out of memory. Lower batch_size or patch_size with --set."
            ) from None
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        self.trainer.spent = self.spent
        self.trainer.after_step(self.step)
        self.history.add(terms)
        self.step += 1

    def _log_row(self, bar: tqdm) -> None:
        rate = self.optimizers[0].param_groups[0]["lr"]
        row = self.history.close_row(step=self.step, seconds=self.seconds, rate=rate)
        if not math.isfinite(row["loss"]):
            raise self._diverged()
        bar.set_postfix_str(_summary(row), refresh=False)

    def _show(self, bar: tqdm, spent_before: float) -> None:
        bar.update(self.spent - bar.n)
        if bar.disable and self.history.rows and int(10 * self.spent) > int(10 * spent_before):
            left = tqdm.format_interval(self._seconds_left())
            logger.info("%3.0f%%, %s left, %s", 100 * self.spent, left, _summary(self.history.rows[-1]))

    def _diverged(self) -> InputError:
        return InputError(
            f"The loss is no longer a number by step {self.step}. The last good checkpoint, if any, is kept."
            " Train again with --overwrite and a lower learning_rate, or with precision=fp32."
        )

    def _save(self) -> float:
        """Gives the seconds that it took, the same in every process."""
        started = time.monotonic()
        weights = self.trainer.state_dict()
        if not all(value.isfinite().all() for value in weights.values()):
            raise self._diverged()
        if cluster.rank() == 0:
            state = {
                "trainer": weights,
                "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
                "scaler": self.scaler.state_dict(),
                "step": self.step,
                "seconds": self.seconds,
                "log": self.history.rows,
            }
            self.history.write(self.folder)
            save_checkpoint(self.folder, self.identity, state)
        return agreed(time.monotonic() - started, False)[0]


@contextmanager
def _tuned_convolutions() -> Iterator[None]:
    """cuDNN times its methods for each new shape. That repays in training, but not for the scans after it."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _summary(row: dict[str, float]) -> str:
    return ", ".join(
        [f"step {row['step']}", *(f"{name} {row[name]:.3f}" for name in ("loss", "dice") if name in row)]
    )


def _can_compile() -> bool:
    return importlib.util.find_spec("triton") is not None and shutil.which("cc") is not None
